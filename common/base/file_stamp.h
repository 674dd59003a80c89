/* What tells a file from any other that takes its place, without reading it. */
#pragma once

#include <sys/stat.h>

#include "common/base/util.h"

/* No device, whose number need not last. */
struct file_stamp {
	uint64_t inode, size;
	int64_t modified_ns;
};

static inline int64_t timespec_ns(struct timespec time)
{
	return time_add(CLAMP(time.tv_sec, TIME_MIN / NS_PER_S, TIME_MAX / NS_PER_S) * NS_PER_S,
			time.tv_nsec);
}

static inline struct file_stamp file_stamp_of(const struct stat *status)
{
	return (struct file_stamp){ status->st_ino, (uint64_t)status->st_size,
				    timespec_ns(status->st_mtim) };
}

static inline bool file_has_stamp(const struct stat *status, const struct file_stamp *stamp)
{
	const struct file_stamp found = file_stamp_of(status);

	return S_ISREG(status->st_mode) && found.inode == stamp->inode &&
	       found.size == stamp->size && found.modified_ns == stamp->modified_ns;
}
