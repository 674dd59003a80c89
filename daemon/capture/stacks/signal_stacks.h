/* Where there is no BPF: the stacks of the threads that lately took a signal which may end them.
 * The kernel writes each as a perf sample as it delivers the signal. Until they are opened, there
 * are none.
 */
#pragma once

#include "daemon/capture/stacks/stack_copy.h"

/* On the setup thread. Open them anew, on each online CPU. */
bool signal_stacks_open(GError **error);
/* Only those that dump core are taken, unless some are watched. */
void signal_stacks_watch(uint64_t signals);
void signal_stacks_close(void);

/* On any thread. The stack at the signal that @tid took at or soon after @event_ns, or NULL. */
struct stack_copy *signal_stacks_find(int tid, int64_t event_ns);
