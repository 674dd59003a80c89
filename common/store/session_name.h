/* What messages call a session. A bundle goes by its path, since its id in the cache would lead to
 * another session of the store. Both texts are untrusted.
 */
#pragma once

#include <limits.h>

#include "common/store/store.h"

struct session_name {
	char text[PATH_MAX];
};

/* "session 7", or "bundle PATH". */
struct session_name session_name(const struct store *store, int64_t id);
/* What to type for SESSION in a shell. */
struct session_name session_argument(const struct store *store, int64_t id);
