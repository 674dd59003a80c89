#include "client/export/axis.h"

/* Counters reach further back than trace, to show their usual level. */
static int64_t counters_start(const struct export_job *job)
{
	g_autoptr(sqlite3_stmt) query =
		session_query(job->session, "SELECT min(from_ns) FROM counters", "");

	return session_next(job->session, query)
		       ? MAX(sql_int64(query, 0, TIME_MAX), job->filter->since_ns)
		       : TIME_MAX;
}

struct axis axis_new(const struct export_job *job, const GArray *tracks)
{
	struct axis axis = { .origin = counters_start(job) };

	for (unsigned i = 0; i < tracks->len; i++) {
		if (track_at(tracks, i)->from_ns != NO_TIME) {
			axis.is_time = true;
			axis.origin = MIN(axis.origin, track_at(tracks, i)->from_ns);
		}
	}
	if (!axis.is_time)
		axis.origin = 0;
	else if (job->session->trigger.event_ns != NO_TIME &&
		 job->session->trigger.event_ns >= job->filter->since_ns)
		axis.origin = MIN(axis.origin, job->session->trigger.event_ns);
	return axis;
}

bool axis_place(const struct axis *axis, int64_t ns, uint64_t *ret_position)
{
	*ret_position = (uint64_t)ns - (uint64_t)axis->origin;
	return axis->is_time && ns != NO_TIME && ns >= axis->origin;
}

static uint64_t advance(struct axis *axis, int64_t ns, uint64_t instruction)
{
	uint64_t position = instruction;

	if (!axis->is_time || axis_place(axis, ns, &position))
		axis->last = MAX(axis->last, position);
	return axis->last;
}

uint64_t axis_enter(struct axis *axis, const struct call *call)
{
	return advance(axis, call->start_ns, call->start_instruction);
}

uint64_t axis_leave(struct axis *axis, const struct call *call)
{
	return advance(axis, call_end(call), call->start_instruction + call->instructions);
}

uint64_t axis_gap(struct axis *axis, const struct gap *gap)
{
	return advance(axis, gap->from_ns, gap->at_instruction);
}

uint64_t axis_length(const struct axis *axis, const struct call *call)
{
	return axis->is_time ? (uint64_t)MAX(call_duration(call), 0) : call->instructions;
}
