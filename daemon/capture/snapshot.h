/* What the sources held at a freeze: a list of parts, each of which writes itself. */
#pragma once

#include "common/store/raw.h"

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
	SNAPSHOT_IN_RESERVE, /* each source's memory as above, which holds one part at a time */
	SNAPSHOT_IN_SPARE,   /* memory of its own, taken as the rings are copied */
};

struct snapshot_sizes {
	size_t full;  /* of one snapshot, if every ring is full */
	size_t spare; /* the most that snapshots may take besides the reserve */
};

/* How much of the kernel the decoding of a part needs, from least to most. */
enum kernel_need { NEEDS_NO_KERNEL, NEEDS_KERNEL_SYMBOLS, NEEDS_KERNEL_TEXT };

/* The first member of a source's own struct, which comes from g_malloc(). */
struct snapshot_part {
	bool (*write)(const struct snapshot_part *part, sqlite3 *raw, GError **error);
	void (*clear)(struct snapshot_part *part);
	/* What `session.source` is if this is the first part to name one, or NULL. */
	const char *session_source;
	enum kernel_need kernel;
	struct snapshot_memory *memory; /* NULL if it needs none, or none could be had */
	size_t used;
};

/* Counted by reference, and never changed once it is collected. */
struct snapshot {
	enum snapshot_place place;
	int64_t best_until_ns; /* no later snapshot shows more of an event up to this now_ns() */
	GPtrArray *parts;      /* the most exact first */
	GPtrArray *notes;
	bool has_clock;
	struct raw_clock clock;
};

struct snapshot *snapshot_new(enum snapshot_place place);
struct snapshot *snapshot_ref(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
DEFINE_AUTO(snapshot)

/* Take over @part, and give it room for as much as @reserve, which may be NULL. */
void snapshot_add_part(struct snapshot *snapshot, struct snapshot_part *part,
		       struct snapshot_memory *reserve);
void snapshot_add_note(struct snapshot *snapshot, const char *format, ...) G_GNUC_PRINTF(2, 3);

size_t snapshot_size(const struct snapshot *snapshot);
const char *snapshot_session_source(const struct snapshot *snapshot);
enum kernel_need snapshot_kernel_need(const struct snapshot *snapshot);

/* Add the clock, the notes and the parts. */
bool snapshot_write(const struct snapshot *snapshot, sqlite3 *raw, GError **error);
