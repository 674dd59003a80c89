#include "daemon/worker/decode/output.h"

#include <opencsd/c_api/opencsd_c_api.h>

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/join/coverage.h"
#include "daemon/worker/model/image_search.h"

/* The origin for times of the sideband, which are of no use beside ticks. */
static int64_t sideband_origin(const struct raw_input *source)
{
	return source->time_source == TIME_TICKS ? NO_TIME : source->origin_ns;
}

/* Copy the rows of @select, whose one parameter is the origin of times. */
static bool copy_rows(sqlite3 *db, const struct raw_input *source, const char *select,
		      const char *insert, GError **error)
{
	g_autoptr(sqlite3_stmt) from =
		sql_query(source->raw, error, select, "t", sideband_origin(source));
	g_autoptr(sqlite3_stmt) to = from ? sql_query(db, error, insert, "") : NULL;

	if (!to)
		return false;
	while (sql_next(from)) {
		for (int i = 0; i < sqlite3_bind_parameter_count(to); i++)
			sqlite3_bind_value(to, i + 1, sqlite3_column_value(from, i));
		if (!sql_insert(to, error, ""))
			return false;
	}
	return sql_done(from, error);
}

static bool write_session(sqlite3 *db, const struct raw_input *source, enum engine engine,
			  GError **error)
{
	g_autofree char *version =
		g_strdup_printf(PACKAGE_VERSION " (OpenCSD %s)", ocsd_get_version_str());

	return copy_rows(
		       db, source,
		       "SELECT id, host, boot_id, wall_time, source, origin, ? FROM session",
		       "INSERT INTO session(id, host, boot_id, wall_time, source, origin, origin_ns)"
		       " VALUES (?, ?, ?, ?, ?, ?, ?)",
		       error) &&
	       sql_run(db, error,
		       "UPDATE session SET schema_version = ?, decoder_version = ?, engine = ?, time_source = ?",
		       "isss", session_format.version, version,
		       engine == ENGINE_FAST ? "fast" : "opencsd",
		       time_source_name(source->time_source));
}

static bool write_sideband(sqlite3 *db, const struct raw_input *source, GError **error)
{
	return copy_rows(
		       db, source,
		       "SELECT rule, reason, tid, cpu, event_ns - ?1, freeze_ns - ?1 FROM triggers",
		       "INSERT INTO triggers VALUES (?, ?, ?, ?, ?, ?)", error) &&
	       copy_rows(db, source, "SELECT text, ? FROM notes", "INSERT INTO notes VALUES (?)",
			 error) &&
	       copy_rows(
		       db, source,
		       "SELECT cpu, at_ns - ?, prev_tid, next_tid FROM switches ORDER BY at_ns, cpu, rowid",
		       "INSERT INTO switches VALUES (?, ?, ?, ?)", error) &&
	       copy_rows(
		       db, source,
		       "SELECT cpu, name, from_ns - ?1, until_ns - ?1, iif(running_ns < enabled_ns,"
		       " round(1.0 * count * enabled_ns / running_ns), count), enabled_ns, running_ns,"
		       " count IS NOT NULL AND running_ns < enabled_ns FROM counters",
		       "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?, ?, ?)", error) &&
	       history_write_mappings(source->history, db, sideband_origin(source), error) &&
	       history_write_doubts(source->history, db, sideband_origin(source), error);
}

/* A live stream covers its runs, also where the CPU was idle; an imported one its timestamps. */
static bool write_stream(sqlite3 *db, const struct raw_input *source, const struct stream *stream,
			 const struct stream_totals *totals, GError **error)
{
	int64_t from = totals->first_ns, until = totals->last_ns;

	if (source->trigger_ns != NO_TIME) {
		from = stream->whole_from_ns > TIME_MIN ? stream->whole_from_ns : from;
		until = stream->until_ns != TIME_MAX ? MAX(stream->until_ns, until) : until;
	}
	return sql_run(db, error, "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		       "lsinttlllls", stream->id, stream->buffer, stream->unit.trace_id,
		       stream->unit.cpu, session_time(source, from), session_time(source, until),
		       totals->ranges, totals->instructions, totals->exceptions, stream->size,
		       time_source_name(stream->time_source));
}

static bool write_streams(sqlite3 *db, const struct raw_input *source, const struct joined *joined,
			  GError **error)
{
	const struct piece *piece;

	for (unsigned i = 0; i < source->streams->len; i++) {
		const struct stream *stream = source->streams->pdata[i];

		if (!write_stream(db, source, stream, joined_totals(joined, stream), error))
			return false;
		for (unsigned k = 0; (piece = stream_piece(stream, k)); k++)
			if (piece->failed &&
			    !sql_run(db, error, "INSERT INTO failed_pieces VALUES (?, ?)", "ll",
				     stream->id, (int64_t)k))
				return false;
	}
	return true;
}

static bool write_image(sqlite3 *db, const struct image *image, GError **error)
{
	static const char *const states[] = {
		[IMAGE_OK] = "ok",
		[IMAGE_MISSING] = "missing",
		[IMAGE_MISMATCH] = "mismatch",
	};
	const struct symbols *symbols = image->public.symbols;
	g_autofree char *doubt =
		image->unproven && image->mismatched_periods ? image_mismatch_advice(image) : NULL;

	return sql_run(db, error, "INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
		       "lsssssssi", image->public.id, image->public.kind, image->public.path,
		       image->public.build_id, image->state == IMAGE_OK ? image->content : NULL,
		       symbols ? symbols_debug_file(symbols) : NULL, states[image->state],
		       image->problem ?: doubt, image->late);
}

bool output_write_images(sqlite3 *db, const struct images *all, GError **error)
{
	const GPtrArray *images = images_all(all);

	for (unsigned i = 0; i < images->len; i++) {
		const struct image *image = images->pdata[i];

		if (image->state != IMAGE_UNUSED && !write_image(db, image, error))
			return false;
	}
	return true;
}

static bool write_functions(sqlite3 *db, const struct raw_input *source, const GPtrArray *functions,
			    GError **error)
{
	g_autoptr(sqlite3_stmt) insert = sql_query(
		db, error,
		"INSERT INTO functions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)", "");
	const bool timed = source->time_source != TIME_NONE;

	for (unsigned i = 0; insert && i < functions->len; i++) {
		const struct function *function = functions->pdata[i];
		const struct image *image = function->image;
		g_autofree char *name = function_name(function);

		if (!sql_insert(insert, error, "lssllltltsll", (int64_t)function->id, name,
				image ? image->public.path : NULL, function->calls,
				function->self_instructions, function->tail_calls,
				timed ? function->self_ns : NO_TIME, function->total_instructions,
				timed ? function->total_ns : NO_TIME, function->symbol,
				image ? image->public.id : 0, function->offset))
			return false;
	}
	return insert;
}

/* The statements that are run for each thread. */
struct thread_writer {
	const struct raw_input *source;
	sqlite3_stmt *threads, *gaps, *slices;
	int64_t thread_id, first_call_id;
};

static bool write_gaps(const struct thread_writer *writer, const struct traced_thread *thread,
		       const GArray *gaps, GError **error)
{
	for (unsigned i = 0; i < gaps->len; i++) {
		const struct open_gap *gap = &g_array_index(gaps, struct open_gap, i);

		if (!sql_insert(writer->gaps, error, "lnttsltttl", gap->stream,
				thread ? thread->tid : -1,
				session_time(writer->source, gap->from_ns),
				session_time(writer->source, gap->until_ns),
				gap_reason_name(gap->reason), gap->address,
				thread ? writer->thread_id : NO_TIME,
				thread ? (int64_t)gap->at_instruction : NO_TIME,
				thread ? writer->first_call_id + gap->next_row : NO_TIME,
				gap->image ? gap->image->public.id : 0))
			return false;
	}
	return true;
}

static bool write_slices(const struct thread_writer *writer, const GArray *slices, GError **error)
{
	for (unsigned i = 0; i < slices->len; i++) {
		const struct thread_slice *slice = &g_array_index(slices, struct thread_slice, i);

		if (!sql_insert(writer->slices, error, "lllttlll", writer->thread_id,
				slice->from_instruction, slice->instructions,
				session_time(writer->source, slice->from_ns),
				session_time(writer->source, slice->until_ns),
				slice->piece->stream->id, (int64_t)slice->piece->number,
				slice->skipped))
			return false;
	}
	return true;
}

static bool write_thread(const struct thread_writer *writer, const struct traced_thread *thread,
			 GError **error)
{
	const bool idle = thread->tid == 0 && !writer->source->bare_metal;
	const struct history_thread unknown = { .pid = idle ? 0 : -1,
						.comm = idle ? "swapper" : NULL };
	const struct history_thread *known = thread->known ?: &unknown;
	const struct stack *stack = &thread->stack;

	return sql_insert(writer->threads, error, "lnnsslssttll", writer->thread_id, thread->tid,
			  known->pid, known->comm, known->cgroup, stack->now.instruction,
			  known->unit, known->container,
			  session_time(writer->source, thread->first_ns),
			  session_time(writer->source, stack->now.ns), writer->first_call_id,
			  rows_next(&stack->rows)) &&
	       rows_write(&stack->rows, writer->thread_id, writer->first_call_id, error) &&
	       write_gaps(writer, thread, thread->gaps, error) &&
	       write_slices(writer, thread->slices, error);
}

static bool write_threads(sqlite3 *db, const struct raw_input *source, const struct joined *joined,
			  GError **error)
{
	g_autoptr(sqlite3_stmt) threads = sql_query(
		db, error, "INSERT INTO threads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "");
	g_autoptr(sqlite3_stmt) gaps =
		!threads
			? NULL
			: sql_query(
				  db, error,
				  "INSERT INTO gaps VALUES (?, ?, ?, ?, ?, nullif(?, 0), ?, ?, ?, nullif(?, 0))",
				  "");
	g_autoptr(sqlite3_stmt) slices =
		!gaps ? NULL
		      : sql_query(db, error, "INSERT INTO slices VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
				  "");
	struct thread_writer writer = { source, threads, gaps, slices, 1, 1 };

	if (!slices || !write_gaps(&writer, NULL, joined->stream_gaps, error))
		return false;
	for (unsigned i = 0; i < joined->threads->len; i++, writer.thread_id++) {
		const struct traced_thread *thread = joined->threads->pdata[i];

		if (!write_thread(&writer, thread, error))
			return false;
		writer.first_call_id += rows_next(&thread->stack.rows);
	}
	return true;
}

bool output_write(sqlite3 *db, const struct raw_input *source, const struct joined *joined,
		  enum engine engine, GError **error)
{
	return write_session(db, source, engine, error) && write_sideband(db, source, error) &&
	       write_streams(db, source, joined, error) &&
	       output_write_images(db, source->images, error) &&
	       write_functions(db, source, joined->world.functions, error) &&
	       write_threads(db, source, joined, error);
}

bool output_write_untraced(sqlite3 *db, const struct raw_input *source, GError **error)
{
	return write_session(db, source, ENGINE_FAST, error) && write_sideband(db, source, error) &&
	       output_write_images(db, source->images, error);
}
