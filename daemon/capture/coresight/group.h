/* A sink, and the CPUs that write to it. Everything here runs on the freeze thread or its pool.
 *
 * A TRBE's group is one ring. An ETR writes into a buffer of the driver's own, which is copied to
 * the ring of whichever CPU stops last, and is then empty. So one CPU, the collector, has a ring of
 * full size and always stops last; the others have token rings. Under a scope any CPU may be the
 * last, so all have rings of full size. The driver takes the thread that opens an event for its
 * owner, and lets only one owner use an ETR.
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
	uint64_t seen_pointer, displaced; /* of an ETR, since the worker started */
	/* Where its trace goes, during a collection. */
	struct trace_part *trace;
	struct trace_buffer *buffer;
	int64_t emptied_ns; /* the now_ns() at which an ETR was last emptied */
};

/* The smallest ring that works with every strategy. */
size_t group_min_size(void);

/* Open and start each ring that is closed, or whose time to try again has come. */
void group_tend(struct group *group);
void group_close(struct group *group);

/* May @ring be stopped at any moment of a freeze, whatever the group's others do? */
bool group_lets_stop(const struct group *group, const struct ring *ring);
/* Stop the sink, without system calls other than the ones that do so. */
void group_disable(struct group *group);
/* Give it a buffer in @trace. Returns false if it has nothing to collect. */
bool group_prepare_collection(struct group *group, struct trace_part *trace);
/* After those two: copy the trace, and start the collector. The caller starts the other rings. */
void group_collect(struct group *group);

struct reach group_reach(const struct group *group);
