/* One freeze, on its way to becoming a session. */
#pragma once

#include <stdatomic.h>

#include "daemon/capture/snapshot.h"
#include "daemon/capture/stacks/process_stacks.h"
#include "daemon/images/tracker.h"
#include "daemon/trigger/program.h"

#define INCIDENT_MAX_TRIGGERS 32

/* Times are those of now_ns(). */
struct trigger {
	char *rule, *reason;
	int tid, cpu; /* -1 if none */
	int64_t event_ns;
	int pid;		       /* of the process that the session is about, or -1 */
	char *function;		       /* of a function rule, or NULL */
	int64_t began_ns;	       /* of the slow call, or 0 */
	uint64_t ticket;	       /* by which a client waits for the session, or 0 */
	struct program program;	       /* that the limits charge */
	struct process_stacks *stacks; /* or NULL */
};

void trigger_clear(struct trigger *trigger);

/* Which crash an incident is for. */
struct crash_identity {
	int pid;
	int64_t fault_ns; /* of a handled fault; 0 for the signal that the process died of */
	struct program program;
};

#define NO_CRASH ((struct crash_identity){ 0 })
#define EARLY_FREEZE(at_ns) ((struct crash_identity){ .pid = INT_MIN, .fault_ns = (at_ns) })

enum incident_kind {
	INCIDENT_DIRECT,
	INCIDENT_PROVISIONAL, /* frozen early or at a handled fault; it has no trigger yet */
	INCIDENT_CONFIRMED,   /* it was provisional, and the process has ended badly */
};

/* How the clocks stood at one moment, soon after the freeze. */
struct clock_reading {
	int64_t monotonic_ns, perf_ns, wall_us;
};

/* The freeze thread adds triggers while another thread saves the incident. */
struct incident {
	struct snapshot *snapshot; /* which other incidents may share */
	struct counter_history *counters;
	struct tracker_slice *slice;
	struct clock_reading clocks;
	int64_t freeze_ns;
	bool limited; /* it counts towards the daily budget */
	atomic_uint state;
	struct trigger triggers[INCIDENT_MAX_TRIGGERS];

	/* The freeze thread's. */
	enum incident_kind kind;
	struct crash_identity crash;
};

void incident_free(struct incident *incident);

/* On the main thread, soon after the freeze: take what would be overwritten before it is saved. */
void incident_cut(struct incident *incident, struct tracker *tracker);
/* Add the snapshot and the stacks to @raw, and close @incident. */
bool incident_write_snapshot(struct incident *incident, sqlite3 *raw, GError **error);

bool incident_has_room(const struct incident *incident);
/* Order @trigger's stacks. Take over what it owns, unless the incident is full or closed. */
bool incident_add(struct incident *incident, struct trigger *trigger);
unsigned incident_count(const struct incident *incident);
/* Take no more triggers. */
void incident_close(struct incident *incident);
