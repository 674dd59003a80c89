/* What an Arm snapshot directory holds: its devices, and which of them wrote to which buffer. */
#pragma once

#include "daemon/worker/import/snapshot_device.h"

struct snapshot_source {
	const struct device *device;
	const struct device *core; /* NULL if none is named */
	int cpu;		   /* the core's place among the cores, or -1 */
};

struct dumped_buffer {
	char *name;
	enum raw_framing framing;
	char **paths; /* of the files that hold its bytes, in order */
	uint64_t size;
	GArray *sources; /* struct snapshot_source */
};

struct snapshot_index {
	char *directory;
	GPtrArray *devices;
	GPtrArray *buffers; /* only those with ETMv4 or ETE trace; at least one */
	GPtrArray *notes;
};

struct snapshot_index *snapshot_index_read(const char *path, GError **error);
void snapshot_index_free(struct snapshot_index *index);
DEFINE_AUTO(snapshot_index)
