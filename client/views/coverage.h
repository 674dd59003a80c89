/* The parts of `show` that say what a session covers, what it lacks, and how to get that. Each
 * prints for people, or adds to @json if that is not NULL.
 */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

void show_streams(struct session *session, json_object *json);
void show_missing(struct session *session, json_object *json);
