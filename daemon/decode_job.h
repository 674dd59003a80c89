#pragma once

#include "daemon/config/config.h"

/* Have the worker decode session @id, if it is still `saved`, and publish the result. It blocks. A
 * failure is recorded in the store, unless the daemon is stopping (code ECANCELED).
 */
bool decode_session(const struct store *store, int64_t id, const struct worker_config *worker,
		    GError **error);
