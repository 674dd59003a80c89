/* Nameless files under $TMPDIR, for what is too large to hold in memory. */
#pragma once

#include "common/util.h"

/* These return a descriptor, or -1. */
int scratch_open(GError **error);
/* A scratch file with all that can still be read from @fd. */
int scratch_copy(int fd, GError **error);

/* Read exactly @size bytes at @offset. */
bool read_at(int fd, void *bytes, size_t size, uint64_t offset, GError **error);
