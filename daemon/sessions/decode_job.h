#pragma once

#include "common/store/store.h"
#include "daemon/config/config.h"

/* Have the worker decode session @id, if it is still `saved`, and publish the result. It blocks. A
 * failure is recorded in the store, unless the daemon is stopping (code ECANCELED).
 */
/* @lent is a file that the session has no copy of, or -1. @ret_facts is set if the worker ran. */
bool decode_session(const struct store *store, int64_t id, const struct config *config, int lent,
		    const cpu_set_t *cpus, GStrv *ret_facts, GError **error);
