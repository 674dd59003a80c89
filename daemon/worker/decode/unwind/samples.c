#include "daemon/worker/decode/unwind/samples.h"

#include "common/session/samples.h"
#include "daemon/worker/decode/early.h"
#include "daemon/worker/decode/unwind/stack_rows.h"

#define DAMAGED "the samples are damaged"

struct decoder {
	struct session_writer *writer;
	struct unwinder *unwinder;
	struct sql_table *rows;
	GArray *stack;
	int64_t freeze_ns;
};

/* The rings were read a moment after the freeze. */
static bool add_sample(void *context, void *record, sqlite3_stmt *chunk, GError **error)
{
	struct decoder *decoder = context;
	const struct stored_sample *sample = record;
	const bool at_signal = sample->flags & SAMPLE_AT_SIGNAL;
	const struct thread_row *thread;
	const char *cut;
	uint32_t frame;

	if ((sample->at_ns > decoder->freeze_ns && !at_signal) ||
	    early_omits(decoder->writer->input, sample->pid))
		return true;
	thread = writer_thread_seen(decoder->writer, sample->pid, sample->tid, sample->at_ns);
	cut = unwind(decoder->unwinder, sample, thread->known, decoder->stack);
	frame = stack_frame_id(decoder->writer, decoder->stack, cut, error);
	return frame &&
	       sql_table_add(
		       decoder->rows, error, column_int("thread_id", thread->id),
		       column_time("at_ns", session_time(decoder->writer->input, sample->at_ns)),
		       column_id("cpu", sql_int(chunk, 1, -1)), column_int("frame_id", frame),
		       column_int("at_signal", at_signal), column_text("cut", cut));
}

static bool add_samples(struct session_writer *writer, bool is_arm, int64_t freeze_ns,
			GError **error)
{
	AUTO_TABLE struct sql_table rows = { .db = writer->db, .name = "sample_rows" };
	AUTO(unwinder) struct unwinder *unwinder = unwinder_new(writer->input, is_arm);
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct unwound_frame));
	struct decoder decoder = { writer, unwinder, &rows, stack, freeze_ns };

	return stack_chunks_read(writer->input->raw,
				 (struct stack_chunks){ "samples",
							"SELECT data, cpu FROM sample_chunks", 0,
							add_sample, &decoder },
				 error);
}

/* `streams` and `session` describe the most exact source only. */
static bool add_ring(struct session_writer *writer, sqlite3_stmt *ring, int frequency,
		     GError **error)
{
	const struct source_window window = { SOURCE_SAMPLES, sql_int(ring, 0, -1),
					      sql_int64(ring, 2, NO_TIME),
					      sql_int64(ring, 3, NO_TIME), frequency };
	const int throttles = sql_int(ring, 4, 0);
	g_autofree char *note = g_strdup_printf(
		"The kernel paused the sampling of CPU %d, %d times, to limit its cost; lower capture.frequency.",
		window.cpu, throttles);

	if (writer->sample_hz &&
	    !sql_add_row(writer->db, "streams", error, column_id("cpu", window.cpu),
			 column_text("buffer", sql_text(ring, 1, NULL)),
			 column_time("from_ns", session_time(writer->input, window.from_ns)),
			 column_time("until_ns", session_time(writer->input, window.until_ns)),
			 column_text("time_source", writer->time_source)))
		return false;
	return writer_add_source(writer, window, error) &&
	       (!throttles || sql_add_row(writer->db, "notes", error, column_text("text", note)));
}

static bool add_rings(struct session_writer *writer, int frequency, GError **error)
{
	g_autoptr(sqlite3_stmt) rings =
		sql_query(writer->input->raw, error,
			  "SELECT cpu, event, from_ns, until_ns, throttles FROM sample_rings", "");

	while (rings && sql_next(rings))
		if (!add_ring(writer, rings, frequency, error))
			return false;
	return rings && sql_done(rings, error);
}

bool samples_decode(struct session_writer *writer, GError **error)
{
	const struct raw_input *source = writer->input;
	g_autoptr(sqlite3_stmt) sampling = sql_query(
		source->raw, error,
		"SELECT frequency, machine = 'aarch64', (SELECT max(until_ns) FROM sample_rings) FROM sampling",
		"");
	int frequency;

	if (!sampling)
		return false;
	frequency = sql_next(sampling) ? sql_int(sampling, 0, 0) : 0;
	if (frequency < 1 || frequency > NS_PER_S || source->origin_ns == NO_TIME)
		return fail(error, DAMAGED ": their rate or their trigger is missing");
	if (!writer->time_source) {
		writer->time_source = "kernel";
		writer->sample_hz = frequency;
	}
	return add_samples(writer, sql_int(sampling, 1, 0), sql_int64(sampling, 2, TIME_MAX),
			   error) &&
	       add_rings(writer, frequency, error);
}

/* Of the trigger's process, if it has one. Below the marker is the frame whose caller was not
 * found. */
bool samples_note_cuts(struct session_writer *writer, GError **error)
{
	return sql_script(
		writer->db,
		"WITH RECURSIVE own AS (SELECT frame_id, cut FROM sample_rows JOIN threads ON id = thread_id"
		"  WHERE coalesce(pid = (SELECT pid FROM triggers), 1)),"
		" used(id) AS (SELECT frame_id FROM own UNION SELECT parent_id FROM frames JOIN used USING (id))"
		" INSERT INTO notes(text) SELECT printf('%,d of %,d stacks are cut short for want of frame"
		" pointers, in %s; build with -fno-omit-frame-pointer to see their callers.',"
		" sum(cut IS '" CUT_NO_FRAME_POINTER "'), count(*),"
		" (SELECT group_concat(image, ', ') FROM (SELECT last.image FROM frames"
		"  JOIN frames AS root ON root.id = frames.parent_id"
		"  JOIN functions AS marker ON marker.id = root.function_id"
		"  JOIN functions AS last ON last.id = frames.function_id"
		"  WHERE frames.id IN used AND marker.name = '[" CUT_NO_FRAME_POINTER "]'"
		"  GROUP BY 1 ORDER BY count(*) DESC LIMIT 5)))"
		" FROM own HAVING sum(cut IS '" CUT_NO_FRAME_POINTER "')",
		error);
}
