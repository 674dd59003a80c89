/* The part of `show` that says what a session lacks, and how to get that. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* What to do about the session's gaps of @reason, or NULL if no setting or file would help. */
const char *gap_remedy(struct session *session, const char *reason);

/* For people, what bears on the subject and a count of the rest; in @json, if given, all of it. */
void show_missing(struct session *session, json_object *json);
