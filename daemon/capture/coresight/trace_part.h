/* What the AUX rings of trace, or of SPE, held at a freeze. */
#pragma once

#include "daemon/capture/coresight/run_log.h"
#include "daemon/capture/snapshot.h"

struct trace_buffer {
	char *sink;
	enum raw_framing framing;
	struct raw_spe_unit spe; /* with RAW_SPE, in place of units and pauses */
	GArray *units;		 /* of struct raw_unit */
	GArray *pauses;		 /* of struct raw_pause */
	GArray *runs;		 /* of struct ring_run, whose positions are in the part's memory */
};

struct trace_part {
	struct snapshot_part part;
	GPtrArray *buffers;
	char *scope; /* the path of the cgroup that trace was held to, or NULL */
	bool has_kernel;
};

/* Add an empty one to @snapshot, with room for as much as @reserve, which may be NULL. */
struct trace_part *trace_part_new(struct snapshot *snapshot, struct snapshot_memory *reserve);

struct trace_buffer *trace_part_add_buffer(struct trace_part *trace, const char *sink,
					   enum raw_framing framing);
/* Take @size bytes of the part's memory, which it must have. Threads may do so at the same time. */
size_t trace_part_claim(struct trace_part *trace, size_t size);
/* Copy @run out of the @ring_size bytes at @ring. */
void trace_part_add_run(struct trace_part *trace, struct trace_buffer *buffer, struct ring_run run,
			const uint8_t *ring, size_t ring_size);
