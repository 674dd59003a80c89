/* What the files that make up the store share among themselves. */
#pragma once

#include "common/store/store.h"

/* The id in "ID.SUFFIX", or 0. */
int64_t store_id_of(const char *name, const char **ret_suffix);

/* Is @id in what store_list() returned? */
bool store_list_has(GArray *ids, int64_t id);

bool store_create_directories(const struct store *store, GError **error);

/* With @may_break_lock, see stage_new_capture(). The id is above @floor. */
bool store_take_id(const struct store *store, int64_t floor, bool may_break_lock, int64_t *ret_id,
		   GError **error);

/* Has a daemon claimed the store? In doubt, yes. */
bool store_is_claimed(const struct store *store);

/* Has a live process locked the directory? In doubt, yes. */
bool directory_is_held(const char *path);
