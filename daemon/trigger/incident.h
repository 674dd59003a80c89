/* One freeze, on its way to becoming a session. */
#pragma once

#include <stdatomic.h>

#include "daemon/capture/snapshot.h"

#define INCIDENT_MAX_TRIGGERS 32
#define MANUAL_RULE "manual"

/* Times are those of now_ns(). */
struct trigger {
	char *rule, *reason;
	int tid, cpu; /* -1 if none */
	int64_t event_ns;
	uint64_t ticket; /* by which a client waits for the session, or 0 */
	bool is_signal;
};

void trigger_clear(struct trigger *trigger);

/* The freeze thread adds triggers while another thread saves the incident. */
struct incident {
	struct snapshot *snapshot;
	struct counters *counters; /* the recorder's */
	int64_t freeze_ns;
	bool limited; /* it counts towards the daily budget */
	atomic_uint state;
	struct trigger triggers[INCIDENT_MAX_TRIGGERS];
};

void incident_free(struct incident *incident);

bool incident_has_room(const struct incident *incident);
/* Take over @trigger's strings, unless the incident is full or closed. */
bool incident_add(struct incident *incident, const struct trigger *trigger);
unsigned incident_count(const struct incident *incident);
/* Take no more triggers. */
void incident_close(struct incident *incident);
