/* The cache of debug files, which is the working directory. Its files are named by build id, and
 * it cannot be listed by others, so it gives away no more than a server would.
 */
#pragma once

#include "common/base/util.h"

/* Was this build asked for so lately that the answer would be the same? */
bool cache_was_tried(const char *build_id);
void cache_note_failure(const char *build_id);

/* Remove what was used longest ago, and return how large a new file may be. */
uint64_t cache_make_room(void);

/* A new file that has no name until it is published, or -1. */
int cache_open_draft(GError **error);
bool cache_publish(int draft, const char *build_id, GError **error);
