/* The parts of `show` that say what a session covers. Each
 * prints for people, or adds to @json if that is not NULL.
 */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

void show_streams(struct session *session, json_object *json);
/* How far back each source reaches. */
void show_sources(struct session *session, json_object *json);
