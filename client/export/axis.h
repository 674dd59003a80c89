/* The horizontal axis of the timeline exports: time if the trace has it, else each thread's own
 * count of instructions.
 */
#pragma once

#include "client/export/tracks.h"

struct axis {
	bool is_time;
	int64_t origin; /* the earliest time that is exported; no position is negative */
	uint64_t last;	/* of the track that is being written; start each with 0 */
};

struct axis axis_new(const struct export_job *job, const GArray *tracks);

/* Positions, which never go back. What has no time stays at the last. */
uint64_t axis_enter(struct axis *axis, const struct call *call);
uint64_t axis_leave(struct axis *axis, const struct call *call);
uint64_t axis_gap(struct axis *axis, const struct gap *gap);

uint64_t axis_length(const struct axis *axis, const struct call *call);
/* Returns false unless the time @ns is on the axis. */
bool axis_place(const struct axis *axis, int64_t ns, uint64_t *ret_position);
