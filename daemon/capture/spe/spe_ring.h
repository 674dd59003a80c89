/* One CPU's SPE event. Its ring overwrites itself, and its head is an offset in the ring. */
#pragma once

#include "daemon/capture/aux_ring.h"
#include "daemon/capture/capture_source.h"
#include "daemon/capture/coresight/trace_part.h"

struct spe_ring {
	struct aux_ring aux;
	const struct capture_setup *setup;
	struct perf_event_attr attr;
	struct raw_spe_unit unit;    /* its counts are those since it was opened */
	uint64_t collisions, losses; /* and these since the start */

	uint64_t written;	       /* bytes, since it was opened */
	int64_t opened_ns, stopped_ns; /* the second is NO_TIME while it runs */
	int64_t half_ns[2];	       /* when the half before this one was begun, and this one */
	bool is_halted;		       /* by a loss */
	size_t break_offset;	       /* where a record was cut by the last loss */
	uint64_t written_at_break;     /* 0 if there was none */
	uint64_t kept_from;	       /* what was written before this is given up */
	bool may_have_wrapped;	       /* although `written` does not show it */

	struct trace_part *part; /* during a collection */
	struct trace_buffer *buffer;
};

/* Open and start it. On failure it is BUSY or FAILED. */
void spe_ring_open(struct spe_ring *ring, size_t size, const struct scope_place *scope);
/* Read what the kernel reported, and go on after a loss. */
void spe_ring_service(struct spe_ring *ring);
/* Its CPU has gone. The records stay. */
void spe_ring_set_offline(struct spe_ring *ring);
/* Stop it, copy its records to its `buffer`, and start it again. */
void spe_ring_collect(struct spe_ring *ring);
/* How far back it reaches at least. */
int64_t spe_ring_reach(const struct spe_ring *ring);
