/* Which of a session's threads an engineer most likely means. */
#pragma once

#include "common/session/session.h"

/* NULL if the trigger names no thread, or one that is Backtrail's own or is not in the trace. */
const struct session_thread *triggering_thread(struct session *session);

/* Sort `struct session_thread`s: the triggering one, those of programs, the kernel's, the idle
 * ones, and last Backtrail's own. Within each class the busiest is first.
 */
void threads_rank(struct session *session, GPtrArray *threads);
