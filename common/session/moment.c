#include "common/session/moment.h"

/* An entry or a return. */
struct call_edge {
	int64_t ns;
	uint64_t instruction;
};

static struct call_edge exit_of(const struct call *call)
{
	return (struct call_edge){ call_end(call), call->start_instruction + call->instructions };
}

static struct moment moment_at_end(struct session *session, const struct session_thread *thread)
{
	struct moment end = { TIME_MAX, thread->instructions, thread->first_call_id + thread->calls,
			      0 };
	struct call call;

	for (int64_t id = thread->calls ? end.next_call_id - 1 : 0;
	     !end.running && call_get(session, id, &call); id = call_parent(id, &call))
		if (call.flags & CALL_NO_EXIT && exit_of(&call).instruction >= thread->instructions)
			end.running = id;
	return end;
}

/* 0 if there is none. */
static int64_t last_entered(struct session *session, const struct session_thread *thread,
			    int64_t ns)
{
	struct call_query query = call_query_thread(thread);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	query.backward = true;
	query.max_start_ns = ns;
	cursor = call_cursor_open(session, query);
	while ((call = call_cursor_next(&cursor)))
		if (call->start_ns != NO_TIME && call->start_ns <= ns)
			return cursor.id;
	return 0;
}

static uint64_t interpolate(struct call_edge before, struct call_edge after, int64_t ns)
{
	if (after.ns <= ns || after.instruction <= before.instruction || before.ns == NO_TIME)
		return before.instruction;
	return before.instruction +
	       (uint64_t)((double)(after.instruction - before.instruction) *
			  (double)(ns - before.ns) / (double)(after.ns - before.ns));
}

struct moment moment_at(struct session *session, const struct session_thread *thread, int64_t ns)
{
	struct call_edge before = { NO_TIME, 0 },
			 after = { thread->until_ns, thread->instructions };
	struct moment moment = { .ns = ns, .next_call_id = thread->first_call_id };
	struct call call;
	int64_t id;

	if (ns >= thread->until_ns && ns > TIME_MIN)
		return moment_at_end(session, thread);
	if (ns < thread->from_ns || ns <= TIME_MIN || !(id = last_entered(session, thread, ns)))
		return moment;
	moment.next_call_id = id + 1;
	for (; !moment.running && call_get(session, id, &call); id = call_parent(id, &call)) {
		if (before.ns == NO_TIME)
			before = (struct call_edge){ call.start_ns, call.start_instruction };
		if (call_end(&call) > ns || call.start_ns == ns || call.start_ns == NO_TIME) {
			moment.running = id;
			after = exit_of(&call);
		} else {
			before = exit_of(&call);
		}
	}
	if (moment.next_call_id < thread->first_call_id + thread->calls &&
	    call_get(session, moment.next_call_id, &call) &&
	    call.start_instruction < after.instruction)
		after = (struct call_edge){ call.start_ns, call.start_instruction };
	moment.instruction = interpolate(before, after, ns);
	return moment;
}

GArray *call_stack(struct session *session, int64_t id)
{
	GArray *ids = g_array_new(false, false, sizeof(int64_t));
	struct call call;

	for (; call_get(session, id, &call); id = call_parent(id, &call))
		g_array_append_val(ids, id);
	return ids;
}
