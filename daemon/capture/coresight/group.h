/* A sink, and the CPUs that write to it. Everything here runs on the freeze thread.
 *
 * A TRBE's group is one ring. An ETR writes into a buffer of the driver's own, which is copied to
 * the ring of whichever CPU stops last, and is then empty. So one CPU, the collector, has a ring of
 * full size and always stops last; the others have token rings. The driver takes the thread that
 * opens an event for its owner, and lets only one owner use an ETR.
 */
#pragma once

#include "daemon/capture/coresight/etr.h"
#include "daemon/capture/coresight/ring.h"

struct group {
	const char *sys, *sink;
	enum strategy strategy;
	size_t asked_size;  /* by the budget */
	size_t wanted_size; /* within what the sink can get */
	size_t size;	    /* of the history that the sink really keeps */
	size_t etr_size;    /* of the driver's buffer */
	GPtrArray *rings;   /* which belong to the caller */
	struct ring *collector;
	struct etr_gauge gauge;
};

/* The smallest ring that works with every strategy. */
size_t group_min_size(void);

/* Open and start each ring that is closed, or whose time to try again has come. */
void group_tend(struct group *group);
void group_close(struct group *group);

/* Stop the sink, without system calls other than the ones that do so. */
void group_disable(struct group *group);
/* After group_disable(): copy the trace and start again. */
void group_collect(struct group *group, struct trace_part *trace);

/* About how far back its trace reaches. */
int64_t group_coverage(const struct group *group);
