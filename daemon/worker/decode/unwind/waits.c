#include "daemon/worker/decode/unwind/waits.h"

#include "common/base/units.h"
#include "common/perf/wait_format.h"
#include "common/session/samples.h"
#include "daemon/worker/decode/early.h"
#include "daemon/worker/decode/unwind/stack_rows.h"

struct wait_decoder {
	struct session_writer *writer;
	struct unwinder *unwinder;
	struct sql_table *rows;
	GArray *stack;
	int64_t freeze_ns;
	GHashTable *unended; /* the tids whose wait went on at the freeze */
};

/* The system call stands in for the kernel's frames. */
static uint32_t add_stack(struct wait_decoder *decoder, struct stored_wait *wait, const char *cut,
			  GError **error)
{
	struct session_writer *writer = decoder->writer;
	const uint32_t frame = stack_frame_id(writer, decoder->stack, cut, error);
	g_autofree char *marker = NULL;

	if (!frame || wait->sample.kernel_frames || !*wait->system_call)
		return frame;
	marker = g_strdup_printf("syscall %.*s", (int)sizeof(wait->system_call), wait->system_call);
	return writer_frame_id(writer, frame, writer_marker_id(writer, marker), true, error);
}

/* The waits were read a moment after the freeze, and one that ended just then is there twice. */
static bool add_wait(void *context, void *record, UNUSED sqlite3_stmt *row, GError **error)
{
	struct wait_decoder *decoder = context;
	struct stored_wait *wait = record;
	struct stored_sample *sample = &wait->sample;
	const struct raw_input *input = decoder->writer->input;
	const bool has_ended = wait->has_ended && sample->at_ns <= decoder->freeze_ns;
	const struct thread_row *thread;
	const char *cut;
	uint32_t frame;

	if (wait->from_ns <= TIME_MIN || wait->from_ns > sample->at_ns)
		return fail(error, "the waits are damaged");
	if (wait->from_ns >= decoder->freeze_ns || early_omits(input, sample->pid) ||
	    (!has_ended && !g_hash_table_add(decoder->unended, GINT_TO_POINTER(sample->tid))))
		return true;
	sample->at_ns = MIN(sample->at_ns, decoder->freeze_ns);
	thread = writer_thread_seen(decoder->writer, sample->pid, sample->tid, sample->at_ns);
	cut = unwind(decoder->unwinder, sample, thread->known, decoder->stack);
	cut = sample->user_frames ? cut : CUT_NOT_KEPT;
	frame = add_stack(decoder, wait, cut, error);
	return frame &&
	       sql_table_add(decoder->rows, error, column_int("thread_id", thread->id),
			     column_time("from_ns", session_time(input, wait->from_ns)),
			     column_time("until_ns",
					 has_ended ? session_time(input, sample->at_ns) : NO_TIME),
			     column_int("frame_id", frame),
			     column_reference("waker_tid", has_ended ? wait->waker_tid : 0),
			     column_text("cut", cut));
}

/* Where many short waits have displaced one another, the longer ones still reach further back. */
static bool note_longer_reach(struct session_writer *writer, struct source_window window,
			      GError **error)
{
	g_autoptr(sqlite3_stmt) tier = sql_query(
		writer->input->raw, error,
		"SELECT shortest_ns, (SELECT max(from_ns) FROM wait_tiers WHERE shortest_ns >= own.shortest_ns) AS since"
		" FROM wait_tiers AS own WHERE since BETWEEN 0 AND ? ORDER BY since, shortest_ns LIMIT 1",
		"l", window.from_ns - NS_PER_S);
	g_autofree char *note = NULL;

	if (!tier || !sql_next(tier))
		return tier && sql_done(tier, error);
	note = g_strdup_printf(
		"There were too many short waits to keep: all are known for the last %s, and those of %s or more for the last %s.",
		format_duration(window.until_ns - window.from_ns).text,
		format_duration(sql_int64(tier, 0, 0)).text,
		format_duration(window.until_ns - sql_int64(tier, 1, 0)).text);
	return sql_add_row(writer->db, "notes", error, column_text("text", note));
}

static bool add_waits(struct session_writer *writer, bool is_arm, int64_t freeze_ns, GError **error)
{
	AUTO_TABLE struct sql_table rows = { .db = writer->db, .name = "wait_rows" };
	AUTO(unwinder) struct unwinder *unwinder = unwinder_new(writer->input, is_arm);
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct unwound_frame));
	g_autoptr(GHashTable) unended = g_hash_table_new(NULL, NULL);
	struct wait_decoder decoder = { writer, unwinder, &rows, stack, freeze_ns, unended };

	return stack_chunks_read(writer->input->raw,
				 (struct stack_chunks){ "waits", "SELECT data FROM wait_chunks",
							WAIT_PREFIX_SIZE, add_wait, &decoder },
				 error);
}

bool waits_decode(struct session_writer *writer, GError **error)
{
	g_autoptr(sqlite3_stmt) all = sql_query(
		writer->input->raw, error,
		"SELECT max(from_ns), min(until_ns), (SELECT machine = 'aarch64' FROM sampling) FROM wait_tiers",
		"");
	struct source_window window = { SOURCE_WAITS, .cpu = -1 };

	if (!all || !sql_next(all))
		return all && sql_done(all, error);
	window.from_ns = sql_int64(all, 0, -1);
	window.until_ns = sql_int64(all, 1, -1);
	if (window.from_ns < 0 || window.from_ns > window.until_ns ||
	    writer->input->origin_ns == NO_TIME)
		return fail(error,
			    "the waits are damaged: their times or their trigger are missing");
	return add_waits(writer, sql_int(all, 2, 0), window.until_ns, error) &&
	       writer_add_source(writer, window, error) && note_longer_reach(writer, window, error);
}
