/* What a rule's probes cost the threads that hit them, and whether that is too much. It lives on
 * the freeze thread.
 */
#pragma once

#include "daemon/runtime/sheet.h"

struct hits {
	int pid, tid;
	int64_t at_ns;
	uint64_t count;
	int64_t cost_ns; /* of all of them */
	bool foreign;	 /* in a followed function that something else had called */
};

/* One thread's last second. */
struct excess {
	int pid, tid;
	uint64_t hits_per_second;
	double share, foreign_share;
};

struct overhead;

/* @limit is a share of a thread's time, or 0 for none. */
struct overhead *overhead_new(double limit);
void overhead_free(struct overhead *overhead);

/* Returns true if their thread has now been over the limit in two seconds running. */
bool overhead_add(struct overhead *overhead, const struct hits *hits, struct excess *ret_excess);

/* Add the hits and their cost to a rule's @row. */
void overhead_status(const struct overhead *overhead, int64_t now, struct sheet row);
