#include "daemon/worker/decode/join/trace_rows.h"

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/join/join.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"

/* A live stream covers its runs, also where the CPU was idle; an imported one its timestamps. */
static bool write_stream(struct session_writer *writer, const struct stream *stream,
			 const struct stream_totals *totals, GError **error)
{
	const struct raw_input *source = writer->input;
	struct source_window window = { SOURCE_TRACE, stream->unit.cpu, totals->first_ns,
					.until_ns = totals->last_ns };

	if (source->trigger_ns != NO_TIME && stream->whole_from_ns > TIME_MIN)
		window.from_ns = stream->whole_from_ns;
	if (source->trigger_ns != NO_TIME && stream->until_ns != TIME_MAX)
		window.until_ns = MAX(stream->until_ns, window.until_ns);
	return writer_add_source(writer, window, error) &&
	       sql_add_row(writer->db, "streams", error, column_int("id", stream->id),
			   column_text("buffer", stream->buffer),
			   column_int("trace_id", stream->unit.trace_id),
			   column_id("cpu", stream->unit.cpu),
			   column_time("from_ns", session_time(source, window.from_ns)),
			   column_time("until_ns", session_time(source, window.until_ns)),
			   column_unsigned("ranges", totals->ranges),
			   column_unsigned("instructions", totals->instructions),
			   column_unsigned("exceptions", totals->exceptions),
			   column_unsigned("bytes", stream->size),
			   column_text("time_source", time_source_name(stream->time_source)));
}

static bool write_streams(struct session_writer *writer, const struct joined *joined,
			  GError **error)
{
	const struct piece *piece;

	for (unsigned i = 0; i < writer->input->streams->len; i++) {
		const struct stream *stream = writer->input->streams->pdata[i];

		if (!write_stream(writer, stream, joined_totals(joined, stream), error))
			return false;
		for (unsigned k = 0; (piece = stream_piece(stream, k)); k++)
			if (piece->failure &&
			    !sql_add_row(writer->db, "failed_pieces", error,
					 column_int("stream", stream->id), column_int("piece", k)))
				return false;
	}
	return true;
}

/* @thread is NULL for the gaps of streams. */
static bool write_gaps(const struct raw_input *source, struct sql_table *table,
		       const struct thread_row *thread, const GArray *gaps, GError **error)
{
	const struct thread_row owner = thread ? *thread : (struct thread_row){ .tid = -1 };

	for (unsigned i = 0; i < gaps->len; i++) {
		const struct open_gap *gap = &g_array_index(gaps, struct open_gap, i);

		if (!sql_table_add(
			    table, error, column_int("stream", gap->stream),
			    column_id("tid", owner.tid), column_reference("thread_id", owner.id),
			    column_time("from_ns", session_time(source, gap->from_ns)),
			    column_time("until_ns", session_time(source, gap->until_ns)),
			    column_text("reason", gap_reason_name(gap->reason)),
			    column_int_if("address", gap->address, (int64_t)gap->address),
			    column_int_if("at_instruction", thread, (int64_t)gap->at_instruction),
			    column_int_if("next_call_id", thread,
					  owner.first_call_id + gap->next_row),
			    column_reference("image_id", gap->image ? gap->image->public.id : 0)))
			return false;
	}
	return true;
}

static bool write_slices(const struct raw_input *source, struct sql_table *table,
			 const struct thread_row *thread, const GArray *slices, GError **error)
{
	for (unsigned i = 0; i < slices->len; i++) {
		const struct thread_slice *slice = &g_array_index(slices, struct thread_slice, i);

		if (!sql_table_add(table, error, column_int("thread_id", thread->id),
				   column_unsigned("from_instruction", slice->from_instruction),
				   column_unsigned("instructions", slice->instructions),
				   column_time("from_ns", session_time(source, slice->from_ns)),
				   column_time("until_ns", session_time(source, slice->until_ns)),
				   column_int("stream", slice->piece->stream->id),
				   column_int("piece", slice->piece->number),
				   column_unsigned("skipped", slice->skipped)))
			return false;
	}
	return true;
}

static const struct thread_row *
add_thread(struct session_writer *writer, const struct traced_thread *thread, int64_t first_call_id)
{
	struct thread_row *row = writer_thread(writer, thread->tid, thread->known, thread->home);

	row->is_traced = true;
	row->from_ns = session_time(writer->input, thread->first_ns);
	row->until_ns = session_time(writer->input, thread->stack.now.ns);
	row->instructions = thread->stack.now.instruction;
	row->first_call_id = first_call_id;
	row->calls = rows_next(&thread->stack.rows);
	if (thread->link.row >= 0)
		taken_stacks_find(writer->input->stacks, thread->tid, thread->known)->call_id =
			first_call_id + thread->link.row;
	return row;
}

static bool write_threads(struct session_writer *writer, const struct joined *joined,
			  GError **error)
{
	AUTO_TABLE struct sql_table gaps = { .db = writer->db, .name = "gaps" };
	AUTO_TABLE struct sql_table slices = { .db = writer->db, .name = "slices" };
	int64_t first_call_id = 1;

	if (!write_gaps(writer->input, &gaps, NULL, joined->stream_gaps, error))
		return false;
	for (unsigned i = 0; i < joined->threads->len; i++) {
		const struct traced_thread *thread = joined->threads->pdata[i];
		const struct thread_row *row = add_thread(writer, thread, first_call_id);

		if (!rows_write(&thread->stack.rows, row->id, first_call_id, error) ||
		    !write_gaps(writer->input, &gaps, row, thread->gaps, error) ||
		    !write_slices(writer->input, &slices, row, thread->slices, error))
			return false;
		first_call_id += row->calls;
	}
	return true;
}

bool trace_decode(struct session_writer *writer, GError **error)
{
	AUTO(joined) struct joined *joined = join_all(writer, error);

	writer->engine = writer->options->engine == ENGINE_FAST ? "fast" : "opencsd";
	writer->time_source = time_source_name(writer->input->time_source);
	writer->counted_functions = writer->totalled_functions = writer->functions->len;
	return joined && write_streams(writer, joined, error) &&
	       write_threads(writer, joined, error);
}
