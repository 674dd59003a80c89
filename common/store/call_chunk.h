/* Calls, packed by column into chunks.
 *
 * A thread's calls have consecutive ids in the order of entry, so a call's subtree is the ids after
 * it up to the next call that is no deeper. A chunk holds consecutive calls of one thread. It is
 * packed as soon as it is full; calls that are still running then are completed by its `endings`.
 * Of two endings of one call the later holds. Grafts are kept among them.
 */
#pragma once

#include "common/base/util.h"

#define CALL_CHUNK_ROWS 16384

struct call {
	int64_t start_ns; /* NO_TIME if unknown; the two durations are then unknown too */
	int64_t duration_ns, on_cpu_ns;
	uint64_t start_instruction; /* on the thread's own count */
	uint64_t instructions;
	uint64_t parent_distance; /* this call's id less its parent's; 0 if it has none */
	uint32_t function_id;
	int32_t depth;
	int32_t cpu;	/* -1 if unknown */
	uint32_t flags; /* enum call_flag */
};

/* How a call that outlasted its chunk ended. */
struct call_ending {
	uint32_t row, function_id, flags;
	int64_t duration_ns, on_cpu_ns;
	uint64_t instructions;
};

/* Calls whose callers turned out to be other rows than the chunk names. They become less deep by
 * `rise`, and those whose parent was `old_parent` rows before the chunk get `new_parent` instead.
 */
struct call_graft {
	uint32_t row, count;
	int32_t rise;
	uint64_t old_parent, new_parent;
};

/* One function's calls within a chunk. */
struct call_summary {
	uint32_t function_id, calls;
	int64_t max_duration_ns;
	uint64_t max_instructions;
};

/* A column of call_chunks or call_data, as SQLite returned it. */
struct blob {
	const void *data;
	size_t size;
};

void call_chunk_pack(const struct call *calls, size_t count, GBytes **ret_data,
		     GBytes **ret_summary);
void call_ending_append(GByteArray *endings, const struct call_ending *ending);
void call_graft_append(GByteArray *endings, const struct call_graft *graft);

/* Fill @calls, which has room for @count. Fails if the blobs are damaged. */
bool call_chunk_unpack(struct blob data, struct blob endings, int32_t depth_base,
		       struct call *calls, size_t count, GError **error);
/* An array of struct call_summary, ordered by function. Far cheaper than unpacking the calls. */
GArray *call_chunk_summary(struct blob summary, struct blob endings, GError **error);
