/* The part of `show` that says what a session lacks, and how to get that. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* For people, what bears on the subject and a count of the rest; in @json, if given, all of it. */
void show_missing(struct session *session, json_object *json);
