/* What `show` says of code that ran and has no names, and of how to get them. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* About the process @pid, or all if it is -1. Adds to @rows unless that is NULL; else it prints,
 * and returns the number of lines.
 */
unsigned show_nameless(struct session *session, int pid, json_object *rows);
