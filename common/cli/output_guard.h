/* Keeping an export away from the files that sessions are read from. */
#pragma once

#include "common/store/store.h"

/* Fails if writing @path, a file or a directory that need not exist, would touch @source, the
 * bundle that it was unpacked from, or the store that @store_path means to store_choose(). NULL and
 * "-" are standard output. @source may be NULL.
 */
bool output_spares_sessions(const char *path, const struct store *source, const char *store_path,
			    GError **error);
