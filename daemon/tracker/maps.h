/* Reading /proc/PID/maps. This waits while that process changes its mappings. */
#pragma once

#include "common/history/sideband.h"

struct maps_entry {
	uint64_t start, end, offset;
	struct sideband_file file; /* the array owns the path */
	bool is_writable;
	bool is_moved; /* it is really other memory, with a copy of that part of the file */
};

/* An empty array of them. */
GArray *maps_new(void);

/* The mappings of @tid's process in order, or only the @executable ones. Empty if it is gone. */
GArray *maps_read(int tid, bool executable);
/* The same, or NULL: a process that waits for a dead mount may hold the lock on its mappings. */
GArray *maps_read_unless_stuck(int tid, bool executable);
