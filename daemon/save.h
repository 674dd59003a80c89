/* Writing an incident as ID.raw. It blocks on the disk. */
#pragma once

#include "daemon/history/tracker.h"
#include "daemon/trigger/incident.h"

/* How the clocks stood at one moment, soon after the freeze. */
struct clock_reading {
	int64_t monotonic_ns, perf_ns, wall_us;
};

struct clock_reading clock_reading_at(const struct tracker *tracker, int64_t monotonic_ns);

/* Call soon after the freeze: other signals overwrite the stacks that a sampled session needs. */
void keep_signal_stacks(const struct incident *incident);

/* Closes @incident. On success the session is `saved`. */
bool save_incident(struct incident *incident, struct tracker_slice *slice,
		   const struct clock_reading *clocks, const struct stage *stage, GError **error);
