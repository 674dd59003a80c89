/* The second pass: joins the slices of all streams in time order, thread by thread. */
#pragma once

#include "daemon/worker/decode/join/feeder.h"
#include "daemon/worker/decode/join/traced_thread.h"
#include "daemon/worker/decode/writer.h"

struct stream_totals {
	uint64_t ranges, instructions, exceptions;
	int64_t first_ns, last_ns;
};

struct joined {
	struct pool *pool;
	struct stack_world world;
	GPtrArray *threads;  /* struct traced_thread, in the order of their first slices */
	GArray *stream_gaps; /* struct open_gap, for those that belong to no thread */
	GHashTable *totals;  /* struct stream to struct stream_totals */
};

/* Stores the calls' data, and gives their functions ids. The rest is left in the result. */
struct joined *join_all(struct session_writer *writer, GError **error);
void joined_free(struct joined *joined);
DEFINE_AUTO(joined)

const struct stream_totals *joined_totals(const struct joined *joined, const struct stream *stream);
