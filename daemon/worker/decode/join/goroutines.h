/* Go's runtime moves a thread between the stacks of goroutines and its scheduler's own.
 *
 * The trace does not say which goroutine is resumed: all wait at the same few addresses, and any
 * number may have waited there since before the trace began. So each turn of a goroutine is a
 * segment of its own, which its returns fill in, unless the thread has visibly kept to it.
 */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* The top frame is about to call @callee, whose role is not ROLE_PLAIN. */
void goroutine_note_call(struct traced_thread *thread, const struct function *callee);

/* The top frame, which is ROLE_GO_RESUME, has jumped to @place. */
void goroutine_resume(struct traced_thread *thread, const struct flow_event *place);

/* A signal's handler has made the interrupted code call @place, which is ROLE_GO_INJECTED. */
void goroutine_inject(struct traced_thread *thread, const struct flow_event *place);

/* Is any frame Go's? Then the thread may have changed goroutine in a gap. */
bool goroutine_is_on(const struct stack *stack);
