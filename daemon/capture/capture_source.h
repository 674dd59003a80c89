/* One kind of evidence, kept running. A source embeds struct capture_source as its first member.
 *
 * It is made on the setup thread, since that is slow, and never fails there: one that cannot record
 * says why in its status. All its operations run on the freeze thread.
 */
#pragma once

#include "daemon/capture/pause_plan.h"
#include "daemon/capture/scope_watch.h"
#include "daemon/capture/snapshot.h"
#include "daemon/config/config.h"
#include "daemon/runtime/realtime_pool.h"
#include "daemon/runtime/sheet.h"

struct capture_setup {
	const char *sys; /* where sysfs is */
	struct capture_config config;
	struct thread *thread;		   /* the freeze thread */
	struct realtime_pool *pool;	   /* which that leads */
	const struct scope_place *scope;   /* as it is now; NULL if the configuration has none */
	const GPtrArray *pause_plans;	   /* the freeze thread's */
	int64_t (*now)(const void *clock); /* on the clock of perf records */
	/* Add the CPUs that are running the process @pid. It never waits. */
	void (*find_cpus)(const void *clock, int pid, cpu_set_t *cpus);
	const void *clock;
	const char *problem; /* why nothing may be recorded, or NULL */
};

struct capture_source {
	const struct source_operations *operations;
};

struct hardware;

/* What the freeze thread would have to read files for. */
struct host_state {
	cpu_set_t online;
	int64_t max_sample_rate;
};

struct host_state host_state_read(const char *sys);

/* Those that a source does not need are NULL, but for `free`, `collect` and `status`. */
struct source_operations {
	/* Before `start`: keep what @old, which had the same configuration, has recorded. */
	void (*take_over)(struct capture_source *source, struct capture_source *old);
	void (*start)(struct capture_source *source, bool paused);
	/* Is it still on its way to recording, for some milliseconds? */
	bool (*is_settling)(const struct capture_source *source);
	void (*free)(struct capture_source *source);
	/* Close every event, so that another tool can have the hardware, or open them again. */
	void (*set_paused)(struct capture_source *source, bool paused);
	/* Every few seconds: try again what failed. */
	void (*retry)(struct capture_source *source, const struct host_state *host);
	void (*cpu_changed)(struct capture_source *source, int cpu, bool online);
	void (*scope_changed)(struct capture_source *source, const struct scope_place *place);
	void (*pause_plans_changed)(struct capture_source *source);
	/* The decoder is about to run: narrow its CPUs. With NULL, it has ended. */
	void (*host_worker)(struct capture_source *source, struct worker_stay *stay);
	/* Could a new source record more than this one, now that the hardware is as @found? */
	bool (*is_outdated)(const struct capture_source *source, const struct hardware *found);
	/* Why it got no memory, or NULL. */
	const char *(*shortage)(const struct capture_source *source);

	/* Stop what would overwrite itself, first on @cpu and wherever the process @pid runs,
	 * unless they are -1. `collect` follows. */
	void (*freeze)(struct capture_source *source, int cpu, int pid);
	/* Add a part to @snapshot, and go on recording. */
	void (*collect)(struct capture_source *source, struct snapshot *snapshot);
	/* The most that such a part takes. */
	size_t (*part_size)(const struct capture_source *source);

	/* With `recording`, `state` and `reason` at least; docs/capture.md describes it. */
	void (*status)(struct capture_source *source, struct sheet status);
};

/* Write @text, which this frees, to the log. The main thread does it, since the log may block. */
void capture_log(int priority, char *text);
