/* Stops and collects all the sinks at once, with the freeze thread's pool. */
#pragma once

#include "daemon/capture/capture_source.h"
#include "daemon/capture/coresight/group.h"

struct freeze_plan {
	struct realtime_pool *pool;
	void (*find_cpus)(const void *context, int pid, cpu_set_t *cpus);
	const void *context;
	GPtrArray *groups;
	struct group *const *group_of_cpu;
	void *items[CPU_SETSIZE]; /* for the pool */
};

/* The rings of @cpu, and then of the CPUs that run the process @pid, are the first that may stop.
 */
void freeze_stop(struct freeze_plan *plan, int cpu, int pid);
/* Copy each sink's trace to @trace and start it again. Returns the now_ns() at which the last ETR
 * was emptied, or 0.
 */
int64_t freeze_collect(struct freeze_plan *plan, struct trace_part *trace);
