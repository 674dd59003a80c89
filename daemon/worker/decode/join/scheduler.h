/* Trace that the kernel stops and starts as it changes threads, as it does under a scope.
 *
 * Both happen within __schedule(), and before the change. So a thread's trace ends inside the trace
 * driver, and begins with the thread before it coming out of there. Neither is a loss.
 */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* If @slice is only the thread before, on its way out, return its EVENT_END; else NULL. */
const struct flow_event *scheduler_skip_prelude(const struct flow_event *slice);

/* Without thread ids in the trace, the switch record hands the CPU over before the scheduler does.
 * If
 * @slice ends before its thread can have got the CPU, return its EVENT_END; else NULL.
 */
const struct flow_event *scheduler_find_early_end(const struct flow_event *slice);

/* The trace has stopped. If @thread was being switched out, leave it in the scheduler. */
void scheduler_park(struct traced_thread *thread);

bool function_is_scheduler(const struct function *function);
