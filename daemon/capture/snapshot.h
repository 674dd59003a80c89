/* What the rings held at a freeze. */
#pragma once

#include "daemon/capture/coresight/run_log.h"

/* The memory that rings are copied to. It is faulted in and locked beforehand, since that takes
 * twenty times longer than the copy. Counted by reference.
 */
struct snapshot_memory {
	uint8_t *bytes;
	size_t size;
};

struct snapshot_memory *snapshot_memory_new(size_t size, GError **error);
void snapshot_memory_free(struct snapshot_memory *memory);

enum snapshot_place {
	SNAPSHOT_IN_RESERVE, /* the memory above, which holds one at a time */
	SNAPSHOT_IN_SPARE,   /* memory of its own, taken as the rings are copied */
};

struct snapshot_sizes {
	size_t full;  /* of one snapshot, if every ring is full */
	size_t spare; /* the most that snapshots may take besides the reserve */
};

struct snapshot_buffer {
	char *sink;
	enum raw_framing framing;
	GArray *units; /* of struct raw_unit */
	GArray *runs;  /* of struct ring_run, whose positions are in the snapshot's memory */
};

/* Counted by reference, and never changed once it is collected. */
struct snapshot {
	enum snapshot_place place;
	struct snapshot_memory *memory; /* NULL if nothing is traced, or none could be had */
	size_t used;
	int64_t best_until_ns; /* no later snapshot shows more of an event up to this now_ns() */
	GPtrArray *buffers;
	struct samples *samples; /* in place of buffers, or NULL */
	GPtrArray *notes;
	bool kernel, has_clock;
	struct raw_clock clock;
};

/* It has room for as much as @reserve, which may be NULL. */
struct snapshot *snapshot_new(struct snapshot_memory *reserve, enum snapshot_place place);
struct snapshot *snapshot_ref(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
DEFINE_AUTO(snapshot)

struct snapshot_buffer *snapshot_add_buffer(struct snapshot *snapshot, const char *sink,
					    enum raw_framing framing);
/* Copy @run out of the @ring_size bytes at @ring. */
void snapshot_add_run(struct snapshot *snapshot, struct snapshot_buffer *buffer,
		      struct ring_run run, const uint8_t *ring, size_t ring_size);
void snapshot_add_note(struct snapshot *snapshot, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Add the clock, the notes, and the samples or the buffers with their units and runs. */
bool snapshot_write(const struct snapshot *snapshot, sqlite3 *raw, GError **error);
