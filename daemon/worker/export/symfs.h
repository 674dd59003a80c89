/* A directory that stands for the traced machine's root, filled with a session's images. */
#pragma once

#include "daemon/worker/export/export.h"

struct symfs;

/* With a NULL @directory, names are given out but nothing is written. */
struct symfs *symfs_new(const struct export *export, const char *directory);
void symfs_free(struct symfs *symfs);
DEFINE_AUTO(symfs)

/* Copy the image @id of ID.db, once, with its debug file. Returns the absolute path that it has
 * inside: its own if that is one and is free, else a made-up one. It lasts as long as @symfs.
 */
const char *symfs_add(struct symfs *symfs, int64_t id, GError **error);

/* Make @path and its parents. They go again unless the export is completed. */
bool symfs_make_directory(const char *path, GError **error);
