/* The part of `show` that says what happened: the fault or the slow call, and the stacks. */
#pragma once

#include "client/support/view.h"

/* That the subject is missing, or NULL if any source saw it or there is none. */
char *incident_missing_subject(struct session *session);

/* Printed, or added to @json if that is not NULL. The view's threads may be NULL. */
void show_incident(const struct view *view, bool fold_kernel, json_object *json);
