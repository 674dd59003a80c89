/* What the rings held at a freeze. */
#pragma once

#include "daemon/capture/run_log.h"

/* The memory that rings are copied to. It is faulted in and locked beforehand, since that takes
 * twenty times longer than the copy. Counted by reference.
 */
struct snapshot_memory {
	uint8_t *bytes;
	size_t size;
};

struct snapshot_memory *snapshot_memory_new(size_t size, GError **error);
void snapshot_memory_free(struct snapshot_memory *memory);

struct snapshot_buffer {
	char *sink;
	enum raw_framing framing;
	GArray *units; /* of struct raw_unit */
	GArray *runs;  /* of struct run, whose positions are in the snapshot's memory */
};

struct snapshot {
	struct snapshot_memory *memory; /* NULL if nothing is traced */
	size_t used;
	GPtrArray *buffers;
	struct samples *samples; /* in place of buffers, or NULL */
	GPtrArray *notes;
	bool kernel, has_clock;
	struct raw_clock clock;
};

/* No other snapshot may be using @memory, which may be NULL. */
struct snapshot *snapshot_new(struct snapshot_memory *memory);
void snapshot_free(struct snapshot *snapshot);
DEFINE_AUTO(snapshot)

struct snapshot_buffer *snapshot_add_buffer(struct snapshot *snapshot, const char *sink,
					    enum raw_framing framing);
/* Copy @run out of the @ring_size bytes at @ring. */
void snapshot_add_run(struct snapshot *snapshot, struct snapshot_buffer *buffer, struct run run,
		      const uint8_t *ring, size_t ring_size);
void snapshot_add_note(struct snapshot *snapshot, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Add the clock, the notes, and the samples or the buffers with their units and runs. */
bool snapshot_write(const struct snapshot *snapshot, sqlite3 *raw, GError **error);
