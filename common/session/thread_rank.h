/* Which of a session's threads an engineer most likely means. */
#pragma once

#include "common/session/session.h"

/* NULL if the trigger names no thread, or one that is Backtrail's own or that no source saw. */
const struct session_thread *triggering_thread(struct session *session);

/* The subject is the trigger's thread, or else its process. No source need have seen it. */
bool session_has_subject(struct session *session);
bool thread_is_subject(struct session *session, const struct session_thread *thread);
/* "the triggering thread (tid 12 of server)" */
char *subject_describe(const struct session *session);

/* Sort `struct session_thread`s: the triggering one, those of programs, the kernel's, the idle
 * ones, and last Backtrail's own. Within each class the busiest is first.
 */
void threads_rank(struct session *session, GPtrArray *threads);
