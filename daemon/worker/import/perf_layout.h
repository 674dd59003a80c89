/* The buffers and units that a recording's runs go to. Each is made when it is first asked for. */
#pragma once

#include "daemon/worker/import/perf_recording.h"

struct perf_layout;

/* The ids are 0 until perf_layout_write() has run. */
struct perf_place {
	const int64_t *buffer, *unit;
};

struct perf_layout *perf_layout_new(const struct perf_recording *recording, GPtrArray *notes);
void perf_layout_free(struct perf_layout *layout);

/* Where the bytes go that @cpu collected, in the ring of thread @ring_tid. Either may be -1. */
struct perf_place perf_layout_place(struct perf_layout *layout, bool framed, int cpu, int ring_tid);

bool perf_layout_write(struct perf_layout *layout, sqlite3 *raw, GError **error);
