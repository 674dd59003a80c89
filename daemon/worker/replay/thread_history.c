#include "daemon/worker/replay/thread_history.h"

#include "daemon/worker/decode/follow/a64.h"

struct gap_merge {
	struct history_visitor visitor;
	uint64_t from;
	struct gap_reader *gaps;
	bool stopped;
};

static void pass_gaps_up_to(struct gap_merge *merge, uint64_t instruction)
{
	struct gap_reader *gaps = merge->gaps;

	for (; gaps->has_gap && gaps->gap.at_instruction <= instruction; gap_reader_next(gaps))
		merge->visitor.take_gap(merge->visitor.context, &gaps->gap);
}

static bool pass_range(void *context, const struct replay_range *range)
{
	struct gap_merge *merge = context;

	pass_gaps_up_to(merge, MAX(range->start_instruction, merge->from));
	merge->stopped = !merge->visitor.take_range(merge->visitor.context, range);
	return !merge->stopped;
}

bool replay_with_gaps(struct replay *replay, struct session *session,
		      const struct session_thread *thread, uint64_t from, uint64_t until,
		      struct history_visitor visitor, GError **error)
{
	AUTO_GAPS struct gap_reader gaps = gap_reader_open(session, thread, from, UINT64_MAX);
	struct gap_merge merge = { visitor, from, .gaps = &gaps };

	if (!replay_thread(replay, thread->id, from, until, pass_range, &merge, error))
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
