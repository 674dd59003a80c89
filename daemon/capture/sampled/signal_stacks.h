/* The stacks of the threads that lately took a signal which may end them. The kernel writes each
 * as it delivers the signal. Counted by reference; any thread may ask.
 */
#pragma once

#include <sched.h>

#include "common/util.h"

struct signal_stacks;

struct signal_stacks *signal_stacks_open(const cpu_set_t *cpus, GError **error);
struct signal_stacks *signal_stacks_ref(struct signal_stacks *stacks);
void signal_stacks_free(struct signal_stacks *stacks);

/* The struct stack_record of the signal that thread @tid took at, or soon after, @event_ns; or
 * NULL. Times are those of now_ns().
 */
GBytes *signal_stacks_find(const struct signal_stacks *stacks, int tid, int64_t event_ns);
