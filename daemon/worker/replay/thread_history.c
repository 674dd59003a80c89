#include "daemon/worker/replay/thread_history.h"

#include "daemon/worker/decode/follow/a64.h"

struct gap_merge {
	struct session *session;
	struct history_visitor visitor;
	uint64_t from;
	sqlite3_stmt *gaps; /* at the next one, if has_gap */
	bool has_gap, stopped;
};

static void pass_gaps_up_to(struct gap_merge *merge, uint64_t instruction)
{
	sqlite3_stmt *row = merge->gaps;

	for (; merge->has_gap && (uint64_t)sql_int64(row, 0, 0) <= instruction;
	     merge->has_gap = session_next(merge->session, row)) {
		const struct replay_gap gap = {
			.at_instruction = (uint64_t)sql_int64(row, 0, 0),
			.reason = session_text(merge->session, row, 1) ?: "",
			.image = session_text(merge->session, row, 2),
			.from_ns = sql_int64(row, 3, NO_TIME),
			.until_ns = sql_int64(row, 4, NO_TIME),
			.address = (uint64_t)sql_int64(row, 5, 0),
		};

		merge->visitor.take_gap(merge->visitor.context, &gap);
	}
}

static bool pass_range(void *context, const struct replay_range *range)
{
	struct gap_merge *merge = context;

	pass_gaps_up_to(merge, MAX(range->start_instruction, merge->from));
	merge->stopped = !merge->visitor.take_range(merge->visitor.context, range);
	return !merge->stopped;
}

bool replay_with_gaps(struct replay *replay, struct session *session, int64_t thread_id,
		      uint64_t from, uint64_t until, struct history_visitor visitor, GError **error)
{
	g_autoptr(sqlite3_stmt) gaps = session_query(
		session,
		"SELECT at_instruction, reason, path, from_ns, until_ns, address FROM gaps"
		" LEFT JOIN images ON images.id = image_id WHERE thread_id = ? AND at_instruction >= ?"
		" ORDER BY at_instruction, gaps.rowid",
		"ll", thread_id, from);
	struct gap_merge merge = { session, visitor, from, gaps,
				   .has_gap = session_next(session, gaps) };

	if (!replay_thread(replay, thread_id, from, until, pass_range, &merge, error))
		return false;
	if (!merge.stopped)
		pass_gaps_up_to(&merge, until);
	return session_check(session, error);
}

bool replay_find_fault(struct replay *replay, struct session *session, int64_t thread_id,
		       struct replay_fault *ret_fault)
{
	g_autoptr(sqlite3_stmt) row = session_query(
		session,
		"SELECT fault, fault_instruction, address, image_id, fault_offset, at_ns,"
		" (SELECT cpu FROM slices JOIN streams ON streams.id = stream WHERE thread_id = ?1"
		"  AND from_instruction < fault_instruction ORDER BY from_instruction DESC LIMIT 1)"
		" FROM thread_stacks JOIN stack_rows USING (thread_id)"
		" JOIN functions ON functions.id = function_id"
		" WHERE thread_id = ?1 AND depth = 0 AND fault_instruction IS NOT NULL",
		"l", thread_id);
	struct replay_range *range = &ret_fault->range;

	if (!session_next(session, row))
		return false;
	ret_fault->cause = session_text(session, row, 0) ?: "fault";
	*range = (struct replay_range){
		.start_instruction = (uint64_t)sql_int64(row, 1, 0),
		.start = (uint64_t)sql_int64(row, 2, 0),
		.image = replay_image(replay, sql_int64(row, 3, 0)),
		.offset = (uint64_t)sql_int64(row, 4, 0),
		.time_ns = sql_int64(row, 5, NO_TIME),
		.cpu = sql_int(row, 6, -1),
		.instructions = 1,
		.a64 = true,
	};
	if (range->image && (range->offset % A64_SIZE || range->offset >= range->image->size ||
			     range->image->size - range->offset < A64_SIZE))
		range->image = NULL;
	return true;
}
