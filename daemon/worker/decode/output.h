/* The tables of ID.db, but for the calls' data. */
#pragma once

#include "daemon/worker/decode/join/join.h"

bool output_write(sqlite3 *db, const struct raw_input *source, const struct joined *joined,
		  enum engine engine, GError **error);
/* Only what does not come from trace: the session, its sideband and its images. */
bool output_write_untraced(sqlite3 *db, const struct raw_input *source, GError **error);
/* Only the rows of `images`. */
bool output_write_images(sqlite3 *db, const struct images *all, GError **error);
