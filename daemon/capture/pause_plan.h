/* When the kernel itself should pause a CPU's trace.
 *
 * Whoever names a tracepoint here keeps an event open on it, since closing the last one waits for
 * RCU, which the freeze thread must not.
 */
#pragma once

#include <sched.h>
#include <stdint.h>

/* At a tracepoint that a freeze will follow. */
struct pause_plan {
	uint64_t tracepoint; /* its id */
	char *filter;	     /* or NULL */
};

/* While the decoder runs. */
struct worker_stay {
	cpu_set_t cpus;
	uint64_t switch_tracepoint, exec_tracepoint; /* 0 if they cannot be had */
};
