#include "daemon/trigger/incident.h"

#include "daemon/capture/sampled/samples.h"
#include "daemon/thread.h"

/* The rest of the state is the number of triggers. */
#define CLOSED (1u << 31)

void trigger_clear(struct trigger *trigger)
{
	g_clear_pointer(&trigger->rule, g_free);
	g_clear_pointer(&trigger->reason, g_free);
}

void incident_free(struct incident *incident)
{
	if (!incident)
		return;
	for (unsigned i = 0; i < incident_count(incident); i++)
		trigger_clear(&incident->triggers[i]);
	snapshot_free(incident->snapshot);
	tracker_slice_free(incident->slice);
	g_free(incident);
}

static void keep_signal_stacks(const struct incident *incident)
{
	for (unsigned i = 0; i < incident_count(incident); i++)
		if (incident->triggers[i].is_signal)
			samples_keep_signal(incident->snapshot->samples, incident->triggers[i].tid,
					    incident->triggers[i].event_ns);
}

/* Each trigger of a sampled session may bring a stack, so there the list ends before the rest. */
bool incident_write_snapshot(struct incident *incident, sqlite3 *raw, GError **error)
{
	if (incident->snapshot->samples)
		incident_close(incident);
	keep_signal_stacks(incident);
	if (!snapshot_write(incident->snapshot, raw, error))
		return false;
	incident_close(incident);
	return true;
}

void incident_cut(struct incident *incident, struct tracker *tracker)
{
	incident->clocks = (struct clock_reading){
		incident->freeze_ns,
		tracker_time_of_monotonic(tracker, incident->freeze_ns),
		g_get_real_time() - (now_ns() - incident->freeze_ns) / NS_PER_US,
	};
	incident->slice = tracker_cut(tracker);
	keep_signal_stacks(incident);
}

bool incident_has_room(const struct incident *incident)
{
	return incident->state < INCIDENT_MAX_TRIGGERS;
}

bool incident_add(struct incident *incident, const struct trigger *trigger)
{
	unsigned count = incident->state;

	if (count >= INCIDENT_MAX_TRIGGERS)
		return false;
	incident->triggers[count] = *trigger;
	return atomic_compare_exchange_strong(&incident->state, &count, count + 1);
}

unsigned incident_count(const struct incident *incident)
{
	return incident->state & ~CLOSED;
}

void incident_close(struct incident *incident)
{
	incident->state |= CLOSED;
}
