#include "daemon/worker/decode/unwind/samples.h"

#include <zstd.h>

#include "common/session/samples.h"
#include "daemon/worker/decode/unwind/unwinder.h"

#define DAMAGED "the samples are damaged"

struct decoder {
	struct session_writer *writer;
	struct unwinder *unwinder;
	struct sql_table *rows;
	GArray *stack;
};

/* A sample has no frames if it is of the kernel alone, and the kernel's were not asked for. */
static uint32_t stack_id(struct decoder *decoder, const char *cut, GError **error)
{
	struct session_writer *writer = decoder->writer;
	const char *marker = cut ?: decoder->stack->len ? NULL : "kernel";
	uint32_t id = 0;

	if (marker &&
	    !(id = writer_frame_id(writer, 0, writer_marker_id(writer, marker), !cut, error)))
		return 0;
	for (unsigned i = decoder->stack->len; i-- > 0;) {
		const struct unwound_frame *frame =
			&g_array_index(decoder->stack, struct unwound_frame, i);

		id = writer_frame_id(writer, id, writer_function_id(writer, frame->function),
				     frame->kernel, error);
		if (!id)
			break;
	}
	return id;
}

static bool add_sample(struct decoder *decoder, const struct stored_sample *sample, int cpu,
		       GError **error)
{
	const struct thread_row *thread =
		writer_thread_seen(decoder->writer, sample->pid, sample->tid, sample->at_ns);
	const char *cut = unwind(decoder->unwinder, sample, thread->known, decoder->stack);
	uint32_t frame = stack_id(decoder, cut, error);

	return frame && sql_table_add(decoder->rows, error, column_int("thread_id", thread->id),
				      column_time("at_ns", session_time(decoder->writer->input,
									sample->at_ns)),
				      column_id("cpu", cpu), column_int("frame_id", frame),
				      column_int("at_signal", !!(sample->flags & SAMPLE_AT_SIGNAL)),
				      column_text("cut", cut));
}

static bool add_chunk(struct decoder *decoder, sqlite3_stmt *row, uint8_t *bytes, GError **error)
{
	const void *packed = sqlite3_column_blob(row, 1);
	size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
				      (size_t)sqlite3_column_bytes(row, 1));

	if (ZSTD_isError(size))
		return fail(error, DAMAGED ": %s", ZSTD_getErrorName(size));
	for (size_t at = 0; at < size;) {
		const struct stored_sample *sample = (const void *)(bytes + at);

		if (size - at < sizeof(*sample) || size - at < stored_sample_size(sample) ||
		    sample->at_ns < 0 || sample->at_ns == TIME_MAX)
			return fail(error, DAMAGED);
		if (!add_sample(decoder, sample, sql_int(row, 0, -1), error))
			return false;
		at += stored_sample_size(sample);
	}
	return true;
}

static bool add_samples(struct session_writer *writer, bool is_arm, GError **error)
{
	g_autoptr(sqlite3_stmt) chunks =
		sql_query(writer->input->raw, error, "SELECT cpu, data FROM sample_chunks", "");
	AUTO_TABLE struct sql_table rows = { .db = writer->db, .name = "sample_rows" };
	AUTO(unwinder) struct unwinder *unwinder = unwinder_new(writer->input, is_arm);
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct unwound_frame));
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);
	struct decoder decoder = { writer, unwinder, &rows, stack };

	while (chunks && sql_next(chunks))
		if (!add_chunk(&decoder, chunks, bytes, error))
			return false;
	return chunks && sql_done(chunks, error);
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
		source->raw, error, "SELECT frequency, machine = 'aarch64' FROM sampling", "");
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
	return add_samples(writer, sql_int(sampling, 1, 0), error) &&
	       add_rings(writer, frequency, error);
}

/* The frame below the marker is the one whose caller was not found. */
bool samples_note_cuts(struct session_writer *writer, GError **error)
{
	return sql_script(
		writer->db,
		"INSERT INTO notes SELECT printf('%,d of %,d stacks are cut short for want of frame"
		" pointers, in %s; build with -fno-omit-frame-pointer to see their callers.',"
		" sum(cut IS '" CUT_NO_FRAME_POINTER "'), count(*),"
		" (SELECT group_concat(image, ', ') FROM (SELECT last.image FROM frames"
		"  JOIN frames AS root ON root.id = frames.parent_id"
		"  JOIN functions AS marker ON marker.id = root.function_id"
		"  JOIN functions AS last ON last.id = frames.function_id"
		"  WHERE marker.name = '[" CUT_NO_FRAME_POINTER "]'"
		"  GROUP BY 1 ORDER BY count(*) DESC LIMIT 5)))"
		" FROM sample_rows HAVING sum(cut IS '" CUT_NO_FRAME_POINTER "')",
		error);
}
