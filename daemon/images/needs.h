/* Which images the decoding of a session can reach. The others are left out of it.
 *
 * Samples and stacks tell their addresses; JIT code goes by the process. The daemon parses no
 * trace or SPE, so there it is all the code that a process had while it was on a traced CPU, within
 * the times of that CPU's runs. In doubt, an image is needed.
 */
#pragma once

#include "common/base/sql.h"
#include "daemon/images/image.h"
#include "daemon/tracker/change_log.h"

struct needs;

struct need {
	struct sighting sighting; /* in the process that is the most likely to have it still */
	int64_t ran_ns;		  /* when such a process last ran */
};

/* @raw has all the sources. @switches are of struct switch_copy. */
struct needs *needs_find(const struct log_view *log, const GPtrArray *switches, sqlite3 *raw,
			 GError **error);
void needs_free(struct needs *needs);
DEFINE_AUTO(needs)

/* NULL if @image is not needed, and also if @needs is NULL. */
const struct need *needs_of_image(const struct needs *needs, const struct tracked_image *image);
/* Is the code needed that process @pid wrote? With a NULL @needs, all is. */
bool needs_jit_of(const struct needs *needs, int pid);
