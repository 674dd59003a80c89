#include "daemon/trigger/incident.h"

#include "daemon/capture/counters/counters.h"
#include "daemon/capture/samples/samples.h"
#include "daemon/runtime/thread.h"

/* The rest of the state is the number of triggers. */
#define CLOSED (1u << 31)

void trigger_clear(struct trigger *trigger)
{
	g_clear_pointer(&trigger->rule, g_free);
	g_clear_pointer(&trigger->reason, g_free);
	g_clear_pointer(&trigger->function, g_free);
	g_clear_pointer(&trigger->stack, g_bytes_unref);
}

void incident_free(struct incident *incident)
{
	if (!incident)
		return;
	for (unsigned i = 0; i < incident_count(incident); i++)
		trigger_clear(&incident->triggers[i]);
	snapshot_free(incident->snapshot);
	counter_history_free(incident->counters);
	tracker_slice_free(incident->slice);
	g_free(incident);
}

/* Asked at once, before they are overwritten, and again later for a signal that was on its way. */
static void keep_signal_stacks(struct incident *incident)
{
	for (unsigned i = 0; i < incident_count(incident); i++) {
		struct trigger *trigger = &incident->triggers[i];

		if (trigger->is_signal && !trigger->stack && trigger->tid > 0 &&
		    incident->snapshot->signals)
			trigger->stack = signal_stacks_find(incident->snapshot->signals,
							    trigger->tid, trigger->event_ns);
	}
}

static bool has_first_stack_of_thread(const struct incident *incident, unsigned index)
{
	for (unsigned i = 0; i <= index; i++)
		if (incident->triggers[i].stack &&
		    incident->triggers[i].tid == incident->triggers[index].tid)
			return i == index;
	return false;
}

static bool write_signal_stacks(struct incident *incident, sqlite3 *raw, GError **error)
{
	keep_signal_stacks(incident);
	for (unsigned i = 0; i < incident_count(incident); i++)
		if (has_first_stack_of_thread(incident, i) &&
		    !samples_write_signal(incident->triggers[i].stack,
					  incident->clocks.perf_ns - incident->clocks.monotonic_ns,
					  raw, error))
			return false;
	return true;
}

bool incident_write_snapshot(struct incident *incident, sqlite3 *raw, GError **error)
{
	if (!snapshot_write(incident->snapshot, raw, error))
		return false;
	incident_close(incident);
	return write_signal_stacks(incident, raw, error);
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
