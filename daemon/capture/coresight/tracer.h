/* The state of the source `trace`, for the files that make it up. */
#pragma once

#include "daemon/capture/coresight/freeze.h"
#include "daemon/capture/coresight/wakefulness.h"
#include "daemon/capture/coresight/worker_room.h"

struct tracer {
	struct capture_source source;
	struct capture_config config;
	struct hardware *hardware;
	struct ring_setup setup;
	uint64_t budget;
	char *problem;	    /* why nothing can be traced */
	struct ring *rings; /* one for each source, traceable or not */
	unsigned n_rings, next_check, next_restart;
	GPtrArray *groups;
	struct freeze_plan freeze;
	char *scope_path; /* of the cgroup whose trace the rings hold */
	struct group *group_of_cpu[CPU_SETSIZE];
	struct snapshot_memory *memory;
	struct timer gauge, grace, sizing, restart;
	bool in_grace;
	struct worker_room worker_room;
	int last_event_cpu;
	struct wakefulness wakefulness;
	bool paused, lacks_memory;
	char *reported; /* the last state that was logged */
};

static inline struct group *group_at(const struct tracer *tracer, unsigned index)
{
	return tracer->groups->pdata[index];
}

/* trace_plan.c: make the rings and their groups, size them, and get the snapshots' memory. */
void tracer_plan(struct tracer *tracer);

/* trace_status.c */

/* Why some or all CPUs do not record, or NULL if all do. */
char *tracer_reason(const struct tracer *tracer);
/* Log the state, if it has changed. */
void tracer_report(struct tracer *tracer);
void tracer_status(const struct tracer *tracer, struct sheet status);
/* Say in @snapshot, which has just been collected, what its trace lacks. */
void tracer_add_notes(const struct tracer *tracer, struct snapshot *snapshot);
