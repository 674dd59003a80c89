/* The two threads that all function rules share, because neither job can wait for the setup thread,
 * which may be in a search for minutes, nor be done by the freeze thread, which must not block.
 */
#pragma once

#include "daemon/runtime/thread.h"

/* On the main thread. SIGIO must be blocked in every thread. */
bool function_threads_start(GError **error);
/* When the rules are gone. */
void function_threads_stop(void);

/* Puts probes in and takes them out, and holds the leases. */
struct thread *probe_thread(void);
/* Reads the stacks of calls that have reached their deadline. */
struct thread *stack_thread(void);
