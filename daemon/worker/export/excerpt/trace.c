/* The process's trace. Each unit gets a buffer of its own, and keeps its runs and their losses. */
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/export/excerpt/run_output.h"
#include "daemon/worker/export/excerpt/trace_filter.h"

struct stream_output {
	const struct excerpt *excerpt;
	struct trace_filter *filter;
	const struct stream *stream;
	int64_t buffer, unit;
	unsigned next_piece;
};

/* Whether trace came in frames tells the decoder how it may have been lost, so it stays in them. */
static bool is_framed(const struct stream *stream)
{
	return stream->framing != RAW_UNFRAMED;
}

static const struct piece *next_piece_of(const struct stream_output *output, const struct run *run)
{
	const struct piece *piece = stream_piece(output->stream, output->next_piece);

	return piece && piece->run == run ? piece : NULL;
}

/* As far as the pieces of @run continue one another. */
static bool write_stretch(struct stream_output *output, const struct run *run, enum raw_loss loss,
			  GError **error)
{
	const struct stream *stream = output->stream;
	const struct raw_run *old = &run->raw;
	const struct raw_run new = {
		output->buffer,
		is_framed(stream) ? 0 : output->unit,
		excerpt_tid(output->excerpt, old->tid, old->from_ns, old->until_ns),
		old->from_ns,
		old->until_ns,
		loss,
	};
	AUTO_RUN struct run_output out = { output->excerpt->bundle,
					   .trace_id =
						   is_framed(stream) ? stream->unit.trace_id : -1 };
	const struct piece *piece;

	if (!run_output_begin(&out, &new, error))
		return false;
	while ((piece = next_piece_of(output, run))) {
		output->next_piece++;
		if (!trace_filter_take(output->filter, piece, out.bytes, error) ||
		    !run_output_drain(&out, false, error))
			return false;
		if (!piece->continues)
			break;
	}
	return run_output_drain(&out, true, error);
}

static bool write_run(struct stream_output *output, const struct run *run, GError **error)
{
	const struct stream *stream = output->stream;
	const struct piece *piece;

	if (run->raw.buffer != stream->unit.buffer ||
	    (!is_framed(stream) && run->raw.unit != stream->id))
		return true;
	piece = next_piece_of(output, run);
	if (!write_stretch(output, run,
			   piece && piece->loss == GAP_OVERWRITTEN ? RAW_LOSS_OVERWRITTEN
								   : run->raw.loss,
			   error))
		return false;
	while ((piece = next_piece_of(output, run)))
		if (!write_stretch(output, run,
				   piece->loss == GAP_OVERWRITTEN ? RAW_LOSS_OVERWRITTEN
								  : RAW_LOSS_NONE,
				   error))
			return false;
	return true;
}

static bool write_unit(struct stream_output *output, GError **error)
{
	const struct stream *stream = output->stream;
	sqlite3 *bundle = output->excerpt->bundle;
	struct raw_unit unit = stream->unit;

	if (stream->time_source == TIME_ESTIMATED || stream->time_source == TIME_NONE)
		unit.configr &= ~CONFIGR_TIMESTAMPS;
	unit.buffer = output->buffer = raw_add_buffer(
		bundle, stream->buffer, is_framed(stream) ? RAW_FRAMES : RAW_UNFRAMED, error);
	output->unit = unit.buffer ? raw_add_unit(bundle, &unit, error) : 0;
	return output->unit;
}

/* The runs stay in their order, which is all that orders trace without times. */
bool excerpt_write_trace(const struct excerpt *excerpt, GError **error)
{
	const GPtrArray *streams = excerpt->input->streams;
	const GArray *runs = excerpt->input->runs;
	g_autofree struct stream_output *outputs = g_new(struct stream_output, streams->len);
	AUTO(trace_filter) struct trace_filter *filter = trace_filter_new(excerpt);

	for (unsigned i = 0; i < streams->len; i++) {
		outputs[i] = (struct stream_output){ excerpt, filter, .stream = streams->pdata[i] };
		if (!write_unit(&outputs[i], error))
			return false;
	}
	for (unsigned k = 0; k < runs->len; k++)
		for (unsigned i = 0; i < streams->len; i++)
			if (!write_run(&outputs[i], &g_array_index(runs, struct run, k), error))
				return false;
	return true;
}
