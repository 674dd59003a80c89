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

/* The driver copies an ETR's buffer with interrupts off, at some 5 GB/s. */
#define ETR_HARMLESS_SIZE (64 * MIB)

/* How an ETR comes to a buffer of a known size. */
enum etr_sizing {
	ETR_SIZED,
	ETR_MEASURING, /* it runs, and a look at its registers is due */
	ETR_RELEASING, /* it is closed until the driver has freed the last buffer */
};

struct group {
	const char *sink;
	enum strategy strategy;
	size_t asked_size;  /* by the budget */
	size_t wanted_size; /* within what the sink can get */
	size_t next_size;   /* to ask the kernel for */
	size_t size;	    /* of the history that the sink really keeps */
	GPtrArray *rings;   /* which belong to the caller */
	struct ring *collector;
	struct etr_watch *etr; /* or NULL */
	enum etr_sizing sizing;
	int64_t released_at_ns; /* of the buffer before; 0 if that was not waited for */
	uint64_t written_before_worker;
	/* Where its trace goes, during a collection. */
	struct trace_part *trace;
	struct trace_buffer *buffer;
	int64_t emptied_ns; /* the now_ns() at which an ETR was last emptied */
};

/* For the sink of @source. It has no rings yet. */
struct group *group_new(const char *sys, const struct trace_source *source);
void group_free(struct group *group);

/* The smallest ring that works with every strategy. */
size_t group_min_size(void);

/* Open and start each ring that is closed, or whose time to try again has come. */
void group_tend(struct group *group);
/* Is it to be tended again in a moment? */
bool group_is_sizing(const struct group *group);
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
