/* Cutting a recording's trace into runs, and sorting those into buffers and units. */
#pragma once

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/perf_recording.h"

struct perf_runs;

/* Adds to @notes what is missing. Fails if the file has neither trace nor a record of any. The
 * result refers to @recording.
 */
struct perf_runs *perf_runs_plan(const struct perf_recording *recording, GPtrArray *notes,
				 GError **error);
void perf_runs_free(struct perf_runs *runs);
DEFINE_AUTO(perf_runs)

bool perf_runs_write(struct perf_runs *runs, const struct import_target *target, GError **error);
