/* Bringing the log into line with what /proc showed a moment ago. Records that were made since the
 * last loss know better than /proc, which was read while they were being made.
 */
#pragma once

#include "daemon/images/keeper.h"
#include "daemon/tracker/change_log.h"
#include "daemon/tracker/scanner.h"

/* The log must hold every record up to @now_ns. */
void reconcile(struct change_log *log, struct keeper *keeper, const struct finding *finding,
	       int64_t now_ns);

/* The pids of the running processes whose mappings are not all known. */
GArray *reconcile_list_unsure(const struct state *state);
