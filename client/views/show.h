/* What `show` says of a decoded session, below its heading. */
#pragma once

#include "client/support/view.h"

/* Printed, or added to @json if that is not NULL. The view's threads may be NULL. */
void show_decoded(struct view *view, bool kernel, json_object *json);
