/* The stacks of the threads that lately took a signal which may end them. The kernel writes each
 * as it delivers the signal. Counted by reference; any thread may ask.
 */
#pragma once

#include <sched.h>

#include "common/base/util.h"
#include "common/perf/sample_format.h"

/* How one such stack starts. Its time is that of now_ns(). */
struct signal_stack {
	int cpu;
	struct stored_sample sample;
};

/* From the user's @frames and the @words of its stack, as many as @sample says. */
GBytes *signal_stack_new(int cpu, struct stored_sample sample, const void *frames,
			 const void *words);

struct signal_stacks;

struct signal_stacks *signal_stacks_open(const cpu_set_t *cpus, GError **error);
struct signal_stacks *signal_stacks_ref(struct signal_stacks *stacks);
void signal_stacks_free(struct signal_stacks *stacks);

/* Signals that have a handler are left out until this asks for them. From one thread only. */
void signal_stacks_want_handled(struct signal_stacks *stacks, bool wanted);

/* The struct signal_stack of the signal that thread @tid took at, or soon after, @event_ns; or
 * NULL. Times are those of now_ns().
 */
GBytes *signal_stacks_find(const struct signal_stacks *stacks, int tid, int64_t event_ns);
