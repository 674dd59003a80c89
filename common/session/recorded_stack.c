#include "common/session/recorded_stack.h"

#include "common/session/thread_rank.h"

#include "common/session/calls.h"

static GArray *read_recorded_frames(struct session *session, int64_t thread_id)
{
	GArray *frames = g_array_new(false, false, sizeof(struct recorded_frame));
	g_autoptr(sqlite3_stmt) rows = session_query(
		session,
		"SELECT function_id, address, file, line, inlined FROM stack_rows WHERE thread_id = ? ORDER BY depth",
		"l", thread_id);

	while (session_next(session, rows)) {
		const struct recorded_frame frame = {
			.function_id = (uint32_t)sql_int64(rows, 0, 0),
			.address = (uint64_t)sql_int64(rows, 1, 0),
			.file = session_text(session, rows, 2),
			.line = sql_int(rows, 3, 0),
			.inlined = sql_int(rows, 4, 0),
		};

		g_array_append_val(frames, frame);
	}
	return frames;
}

struct recorded_stack *recorded_stack_read(struct session *session,
					   const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) row = NULL;
	struct recorded_stack *stack;

	if (!thread || !(thread->sources & SOURCE_BIT(SOURCE_STACKS)))
		return NULL;
	row = session_query(
		session,
		"SELECT at_ns, coalesce(since_ns, at_ns), state, cut, missing, syscall, fault,"
		" mutex_address, fault_address, owner_tid, signal, call_id FROM thread_stacks"
		" WHERE thread_id = ?",
		"l", thread->id);
	if (!session_next(session, row))
		return NULL;
	stack = g_new(struct recorded_stack, 1);
	*stack = (struct recorded_stack){
		.at_ns = sql_int64(row, 0, 0),
		.since_ns = sql_int64(row, 1, 0),
		.state = session_text(session, row, 2),
		.cut = session_text(session, row, 3),
		.missing = session_text(session, row, 4),
		.syscall = session_text(session, row, 5),
		.fault = session_text(session, row, 6),
		.mutex_address = (uint64_t)sql_int64(row, 7, 0),
		.fault_address = (uint64_t)sql_int64(row, 8, 0),
		.has_fault_address = sqlite3_column_type(row, 8) != SQLITE_NULL,
		.owner_tid = sql_int(row, 9, -1),
		.signal = sql_int(row, 10, 0),
		.call_id = sql_int64(row, 11, 0),
		.frames = read_recorded_frames(session, thread->id),
	};
	return stack;
}

void recorded_stack_free(struct recorded_stack *stack)
{
	if (!stack)
		return;
	g_array_unref(stack->frames);
	g_free(stack);
}

bool recorded_stack_is_asleep(const struct recorded_stack *stack)
{
	return stack && stack->frames->len && g_strcmp0(stack->state, "waiting") == 0;
}

bool recorded_stack_holds(const struct recorded_stack *stack, const GArray *functions)
{
	for (unsigned i = 0; stack && i < stack->frames->len; i++)
		if (functions_hold(functions, recorded_frame_at(stack, i)->function_id))
			return true;
	return false;
}

bool recorded_stack_is_of_trigger(struct session *session, const struct session_thread *thread,
				  const struct recorded_stack *stack)
{
	return stack->since_ns <= 0 || g_strcmp0(stack->state, "signal") == 0 ||
	       (session->trigger.began_ns != NO_TIME && thread == triggering_thread(session));
}
