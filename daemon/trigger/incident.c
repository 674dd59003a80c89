#include "daemon/trigger/incident.h"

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
	g_free(incident);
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
