/* What views leave out, unless they unfold the kernel, because it is not the program's own work:
 * lazy binding, and the call of backtrail_trigger() that the session was made for.
 */
#pragma once

#include "common/session/moment.h"
#include "common/session/recorded_stack.h"

/* The lazy binding that call @id is a part of; @id itself if there is none. */
int64_t call_binding_of(struct session *session, int64_t id);

/* How many of the innermost frames of @thread's @stack, which may be NULL, are those of
 * backtrail_trigger().
 */
unsigned trigger_call_frames(struct session *session, const struct session_thread *thread,
			     const struct recorded_stack *stack);

/* If @thread made the trigger by that call, and the trace has it, set @moment to just before. */
void trigger_call_start(struct session *session, const struct session_thread *thread,
			struct moment *moment);
