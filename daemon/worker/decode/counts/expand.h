/* Following the entries of an imported branch list through their binaries. */
#pragma once

#include "daemon/worker/model/images.h"
#include "daemon/worker/model/profile.h"

/* Add the rows of `branch_lists` in @raw to @profile. Entries that cannot be followed are left out
 * and become their image's `problem`; an image that many entries contradict is not used at all.
 */
bool expand_branch_lists(sqlite3 *raw, struct images *images, struct profile *profile,
			 GError **error);
