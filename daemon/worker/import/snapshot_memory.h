/* The memory dumps of an Arm snapshot, as images that history threads map. */
#pragma once

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/snapshot_index.h"

struct memory_dumps;

struct memory_dumps *memory_dumps_new(const struct snapshot_index *index,
				      const struct import_target *target);
void memory_dumps_free(struct memory_dumps *memory);
DEFINE_AUTO(memory_dumps)

/* Add a thread for @source that sees the dumps of its own core and, where those leave room, the
 * dumps of the other cores that write to @buffer. Returns its tid, or -1 on failure.
 */
int memory_dumps_add_thread(struct memory_dumps *memory, const struct dumped_buffer *buffer,
			    const struct snapshot_source *source, GError **error);
