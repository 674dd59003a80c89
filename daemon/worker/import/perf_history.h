/* Turning the sideband records of a perf.data into a session's history. */
#pragma once

#include "daemon/worker/import/perf_kcore.h"
#include "daemon/worker/import/perf_recording.h"

/* @kcore may be NULL. */
bool perf_history_write(const struct perf_recording *recording, const struct kcore_copy *kcore,
			const struct import_target *target, GPtrArray *notes, GError **error);
