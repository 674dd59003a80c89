/* The records of SPE in a perf.data. */
#pragma once

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/perf_recording.h"

bool perf_spe_write(const struct perf_recording *recording, const struct import_target *target,
		    GError **error);
