/* The bytes that a perf.data holds of one AUX ring, by their place on its free-running count. */
#pragma once

#include "daemon/worker/import/perf_recording.h"
#include "daemon/worker/import/run_writer.h"

/* The bytes from `start` up to `end`. */
struct stretch {
	uint64_t start, end;
};

/* Sort @pieces (struct aux_piece), and trim them so that no byte is in two. */
void perf_ring_tidy(GArray *pieces);

/* The first part of @within that tidy @pieces hold without a break. False if there is none. */
bool perf_ring_find(const GArray *pieces, struct stretch within, struct stretch *ret_held);

/* These take a stretch that perf_ring_find() gave, or a part of one. */
bool perf_ring_starts_with(const GArray *pieces, struct stretch held, const uint8_t *bytes,
			   size_t size);
bool perf_ring_is_padding(const GArray *pieces, struct stretch held);
bool perf_ring_copy(const GArray *pieces, struct stretch held, struct run_writer *writer,
		    GError **error);
