/* The stacks that threads have lately left in the kernel's ring: at a signal, at their end, or in
 * backtrail_trigger(). They are kept for a while, in case a trigger follows. Any thread may ask.
 */
#pragma once

#include "daemon/capture/stacks/stack_copy.h"
#include "daemon/runtime/thread.h"

/* Once the programs are loaded: have @thread empty the ring before it is full. Not from there. */
bool kept_stacks_start(struct thread *thread, GError **error);
/* When that thread is gone. */
void kept_stacks_clear(void);

/* References to the struct stack_copy from @from_ns on of process @id, or else of the process of
 * thread @id.
 */
GPtrArray *kept_stacks_find(int id, int64_t from_ns);
