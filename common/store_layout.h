/* What the files that make up the store share among themselves. */
#pragma once

#include "common/store.h"

/* The id in "ID.SUFFIX", or 0. */
int64_t store_id_of(const char *name, const char **ret_suffix);

/* Is @id in what store_list() returned? */
bool store_list_has(GArray *ids, int64_t id);

/* The highest id that was given out. @lock is store_lock()'s. */
bool store_highest_id(const struct store *store, int lock, int64_t *ret_id, GError **error);

/* Has a live process locked the directory? In doubt, yes. */
bool directory_is_held(const char *path);
