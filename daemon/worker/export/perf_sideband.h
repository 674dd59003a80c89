/* The records of threads, mappings and switches that perf needs to decode a session's trace. */
#pragma once

#include "common/history/lookup.h"
#include "daemon/worker/export/perf_writer.h"
#include "daemon/worker/export/symfs.h"

/* A snapshot directory has no threads. This one stands for whatever ran without a context id. */
#define BARE_METAL_TID 1

struct perf_export {
	const struct export *export;
	sqlite3 *raw;
	struct history *history;
	struct perf_writer *writer;
	struct symfs *symfs;
};

bool perf_write_sideband(const struct perf_export *perf, GError **error);

/* The process of thread @tid at @ns, or @tid itself if that is not known. */
int perf_pid_of(const struct perf_export *perf, int tid, int64_t ns);
