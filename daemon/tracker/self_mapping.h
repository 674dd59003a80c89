/* Asking the kernel by making a mapping of our own and reading its record. That gives two things
 * in the very terms of other processes' records: the time, and the identity of a file.
 */
#pragma once

#include "common/history/sideband.h"

/* Perf's default clock has no POSIX name. It is kept as an offset from CLOCK_MONOTONIC_RAW. */
struct perf_clock {
	int64_t offset_ns; /* atomic */
};

bool perf_clock_calibrate(struct perf_clock *clock, GError **error);
int64_t perf_clock_now(const struct perf_clock *clock);
/* What to add to a time of the POSIX clock @id for perf's time, at present. */
int64_t perf_clock_offset(const struct perf_clock *clock, clockid_t id);

/* With @build_id, the file's build id if it has one; else its device, inode and generation. The
 * path is left NULL.
 */
bool probe_file(int fd, bool build_id, struct sideband_file *ret_file);
