#include "daemon/trigger/incident.h"

#include "daemon/capture/counters/counters.h"
#include "daemon/runtime/thread.h"

/* The rest of the state is the number of triggers. */
#define CLOSED (1u << 31)
/* Of later triggers, only the stack of their own thread is taken. */
#define MAX_WHOLE_PROCESSES 4

void trigger_clear(struct trigger *trigger)
{
	g_clear_pointer(&trigger->rule, g_free);
	g_clear_pointer(&trigger->reason, g_free);
	g_clear_pointer(&trigger->function, g_free);
	g_clear_pointer(&trigger->stacks, process_stacks_free);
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

static bool write_stacks(const struct incident *incident, sqlite3 *raw, GError **error)
{
	struct process_stacks *all[INCIDENT_MAX_TRIGGERS];
	unsigned count = 0;

	for (unsigned i = 0; i < incident_count(incident); i++)
		if (incident->triggers[i].stacks)
			all[count++] = incident->triggers[i].stacks;
	return process_stacks_write(
		all, count, incident->clocks.perf_ns - incident->clocks.monotonic_ns, raw, error);
}

bool incident_write_snapshot(struct incident *incident, sqlite3 *raw, GError **error)
{
	if (!snapshot_write(incident->snapshot, raw, error))
		return false;
	incident_close(incident);
	return write_stacks(incident, raw, error);
}

void incident_cut(struct incident *incident, struct tracker *tracker)
{
	incident->clocks = (struct clock_reading){
		incident->freeze_ns,
		tracker_time_of_monotonic(tracker, incident->freeze_ns),
		g_get_real_time() - (now_ns() - incident->freeze_ns) / NS_PER_US,
	};
	incident->slice = tracker_cut(tracker);
}

bool incident_has_room(const struct incident *incident)
{
	return incident->state < INCIDENT_MAX_TRIGGERS;
}

/* A storm of triggers must not have a process read over and over. */
static void order_stacks(const struct incident *incident, unsigned count, struct trigger *trigger)
{
	bool is_new_process = true, is_new_thread = trigger->tid > 0;
	unsigned orders = 0;

	for (unsigned i = 0; i < count; i++) {
		is_new_process &= incident->triggers[i].pid != trigger->pid;
		is_new_thread &= incident->triggers[i].tid != trigger->tid;
		orders += incident->triggers[i].stacks != NULL;
	}
	if (trigger->pid <= 0 || (!is_new_process && !is_new_thread)) {
		g_clear_pointer(&trigger->stacks, process_stacks_free);
		return;
	}
	if (!trigger->stacks)
		trigger->stacks = process_stacks_new((struct stack_order){
			trigger->pid, trigger->tid, .event_ns = trigger->event_ns });
	process_stacks_order(trigger->stacks, is_new_process && orders < MAX_WHOLE_PROCESSES
						      ? STACKS_OF_PROCESS
						      : STACKS_OF_THREAD);
}

bool incident_add(struct incident *incident, struct trigger *trigger)
{
	unsigned count = incident->state;

	if (count >= INCIDENT_MAX_TRIGGERS)
		return false;
	order_stacks(incident, count, trigger);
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
