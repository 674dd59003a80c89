/* The long stretches before a trigger that does not say when its incident began. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* Of the session's subject: printed, or added to @json if that is not NULL. Returns whether there
 * are any.
 */
bool show_stretches(struct session *session, json_object *json);
