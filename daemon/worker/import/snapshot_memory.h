/* The memory dumps of an Arm snapshot, as images that history threads map. */
#pragma once

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/snapshot_index.h"

struct snapshot_memory;

struct snapshot_memory *snapshot_memory_new(const struct snapshot_index *index,
					    const struct import_target *target, GError **error);
void snapshot_memory_free(struct snapshot_memory *memory);
DEFINE_AUTO(snapshot_memory)

/* Add a thread for @source that sees the dumps of its own core and, where those leave room, the
 * dumps of the other cores that write to @buffer. Returns its tid, or -1 on failure.
 */
int snapshot_memory_add_thread(struct snapshot_memory *memory, const struct snapshot_buffer *buffer,
			       const struct snapshot_source *source, GError **error);
