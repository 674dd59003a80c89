/* Nameless files under $TMPDIR, for what is too large to hold in memory. */
#pragma once

#include "common/base/sql.h"

/* These return a descriptor, or -1. */
int scratch_open(GError **error);
/* A file with all that can still be read from @fd. The path leads to it while it is open. */
int scratch_copy(int fd, char **ret_path, GError **error);

/* A database with @schema, in a transaction. What outgrows its cache goes to a scratch file. */
sqlite3 *scratch_database(const char *schema, GError **error);

/* Read exactly @size bytes at @offset. */
bool read_at(int fd, void *bytes, size_t size, uint64_t offset, GError **error);
