/* Opening the file that another process mapped, and no other. This may wait for a filesystem. */
#pragma once

#include "common/history/sideband.h"

/* Where and when a file was seen mapped. */
struct sighting {
	int pid, tid, parent_pid;
	uint64_t start, end;
	int64_t at_ns;
	bool scanned; /* in /proc, which may number a file differently from perf */
	bool deleted;
};

/* Tries the mapping itself, and then the path as the process, its parent and the host see it. What
 * it finds must have the inode of @file, and any build id. Returns a descriptor for reading, or -1.
 */
int mapped_file_open(const struct sideband_file *file, const struct sighting *sighting);

/* Is @fd that file, still? */
bool mapped_file_matches(int fd, const struct sideband_file *file);
