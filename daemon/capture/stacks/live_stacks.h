/* Takes the stacks of a process that lives on. No thread is stopped or signalled.
 *
 * One that is off its CPU is copied between two looks, which must show that it has not run. One
 * that runs, or keeps waking, is sampled. This can wait on a dead mount: call it in a guarded call.
 */
#pragma once

#include "daemon/capture/stacks/stack_copy.h"

#define MAX_STACK_THREADS 4096
/* For a thread that neither stays still nor gives a sample. */
#define LIVE_PATIENCE_NS (100 * NS_PER_MS)

/* Add each thread of @pid that the stack table @stacks lacks, with its stack or the reason.
 * @first_tid, unless it is -1, is served first; with @is_alone it is the only one.
 */
void live_stacks_take(int pid, int first_tid, bool is_alone, GHashTable *stacks);
