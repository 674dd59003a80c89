#include "daemon/worker/decode/follow/spool.h"

#include <string.h>

#include "daemon/worker/decode/follow/frames.h"
#include "daemon/worker/decode/follow/ocsd.h"

/* Small enough that what is made from a piece stays in the processor's cache. */
#define PIECE_SIZE (32 * KIB)
/* Trace that cannot be handed over is cut at this size all the same, with a gap. */
#define MAX_PIECE_SIZE (8 * MIB)

/* One stream's part of the run being read. */
struct cutter {
	struct stream *stream;
	GByteArray *bytes; /* not yet in a piece */
	size_t searched;   /* no sync point to cut at starts before this */
	bool continued;
	enum gap_reason loss;
};

struct spooler {
	struct raw_input *source;
	const struct run *run;
	GArray *cutters;
	struct deframer deframer;
	uint64_t size;
	GError *error;
};

static void write_piece(struct spooler *spooler, struct cutter *cutter, const uint8_t *bytes,
			size_t size, size_t overlap)
{
	struct stream *stream = cutter->stream;
	struct piece piece = {
		.stream = stream,
		.run = spooler->run,
		.number = stream->pieces->len,
		.offset = stream->size,
		.spool_offset = spooler->size,
		.size = (uint32_t)size,
		.overlap = (uint32_t)overlap,
		.continued = cutter->continued,
		.continues = overlap > 0,
		.loss = cutter->loss,
		.first_ns = NO_TIME,
	};

	if (!spooler->error && !write_all(spooler->source->spool, bytes, size + overlap))
		set_error_errno(&spooler->error, "cannot write the scratch file");
	g_array_append_val(stream->pieces, piece);
	spooler->size += size + overlap;
	stream->size += size;
	cutter->continued = piece.continues;
	cutter->loss = piece.continues ? GAP_NONE : GAP_UNSYNCED;
	cutter->searched = 0;
}

/* Cut one piece from the @size bytes at @bytes. Returns its size, or 0 if more bytes must come. */
static size_t cut_piece(struct spooler *spooler, struct cutter *cutter, const uint8_t *bytes,
			size_t size, bool last)
{
	/* With speculation, what precedes a sync point may be settled long after it. */
	bool can_hand_over = cutter->stream->unit.idr8 == 0;
	size_t from = MAX(cutter->searched, can_hand_over ? PIECE_SIZE : MAX_PIECE_SIZE / 2);
	const uint8_t *sync =
		from < size ? memmem(bytes + from, size - from, ocsd_async, ASYNC_SIZE) : NULL;
	size_t at = sync ? (size_t)(sync - bytes) : size;

	if (at >= MAX_PIECE_SIZE) {
		write_piece(spooler, cutter, bytes, MAX_PIECE_SIZE, 0);
		return MAX_PIECE_SIZE;
	}
	if (size - at < PIECE_OVERLAP && !last) {
		cutter->searched = at - MIN(at, ASYNC_SIZE);
		return 0;
	}
	write_piece(spooler, cutter, bytes, at, can_hand_over ? MIN(PIECE_OVERLAP, size - at) : 0);
	return at;
}

static void cut_all(struct spooler *spooler, bool last)
{
	for (unsigned i = 0; i < spooler->cutters->len; i++) {
		struct cutter *cutter = &g_array_index(spooler->cutters, struct cutter, i);
		GByteArray *bytes = cutter->bytes;
		size_t done = 0, size = 1;

		while (done < bytes->len && size) {
			size = cut_piece(spooler, cutter, bytes->data + done, bytes->len - done,
					 last);
			done += size;
		}
		if (done)
			g_byte_array_remove_range(bytes, 0, (unsigned)done);
	}
}

static void on_barrier(void *context)
{
	struct spooler *spooler = context;

	cut_all(spooler, true);
	for (unsigned i = 0; i < spooler->cutters->len; i++)
		g_array_index(spooler->cutters, struct cutter, i).loss = GAP_OVERWRITTEN;
}

static bool take_chunk(void *context, const uint8_t *bytes, size_t size, UNUSED GError **error)
{
	struct spooler *spooler = context;

	if (spooler->deframer.framing == RAW_UNFRAMED)
		g_byte_array_append(g_array_index(spooler->cutters, struct cutter, 0).bytes, bytes,
				    (unsigned)size);
	else
		deframer_feed(&spooler->deframer, bytes, size);
	cut_all(spooler, false);
	return true;
}

static enum gap_reason loss_reason(enum raw_loss loss)
{
	switch (loss) {
	case RAW_LOSS_NONE:
		return GAP_NONE;
	case RAW_LOSS_WRAP:
		return GAP_WRAP;
	case RAW_LOSS_TRUNCATED:
		return GAP_TRUNCATED;
	case RAW_LOSS_SNAPSHOT:
		return GAP_SNAPSHOT;
	default:
		return GAP_OVERWRITTEN;
	}
}

static void clear_cutter(void *cutter)
{
	g_byte_array_unref(((struct cutter *)cutter)->bytes);
}

static void add_cutter(struct spooler *spooler, struct stream *stream)
{
	const struct raw_run *run = &spooler->run->raw;
	struct cutter cutter = {
		.stream = stream,
		.bytes = g_byte_array_new(),
		.loss = run->loss == RAW_LOSS_NONE ? stream->unreported_loss
						   : loss_reason(run->loss),
	};

	g_array_append_val(spooler->cutters, cutter);
	spooler->deframer.framing = stream->framing;
	spooler->deframer.out[stream->unit.trace_id & (N_TRACE_IDS - 1)] = cutter.bytes;
	if (stream->until_ns == NO_TIME && run->loss == RAW_LOSS_NONE)
		stream->whole_from_ns = run->from_ns;
	stream->until_ns = run->until_ns;
}

static void find_cutters(struct spooler *spooler)
{
	const struct raw_run *run = &spooler->run->raw;
	GPtrArray *streams = spooler->source->streams;
	struct stream *own = source_stream(spooler->source, run->unit);

	g_array_set_size(spooler->cutters, 0);
	spooler->deframer = (struct deframer){ .on_barrier = on_barrier, .context = spooler };
	if (own && own->unit.buffer == run->buffer && own->framing == RAW_UNFRAMED) {
		add_cutter(spooler, own);
		return;
	}
	for (unsigned i = 0; i < streams->len; i++) {
		struct stream *stream = streams->pdata[i];

		if (stream->unit.buffer == run->buffer && stream->framing != RAW_UNFRAMED)
			add_cutter(spooler, stream);
	}
}

/* A loss before a run that holds nothing of a stream passes on to the stream's next piece. */
static void keep_unreported_losses(struct spooler *spooler)
{
	for (unsigned i = 0; i < spooler->cutters->len; i++) {
		struct cutter *cutter = &g_array_index(spooler->cutters, struct cutter, i);

		cutter->stream->unreported_loss =
			cutter->loss == GAP_UNSYNCED ? GAP_NONE : cutter->loss;
	}
}

bool spool_fill(struct raw_input *source, GError **error)
{
	g_autoptr(GArray) cutters = g_array_new(false, false, sizeof(struct cutter));
	struct spooler spooler = { .source = source, .cutters = cutters };

	g_array_set_clear_func(cutters, clear_cutter);
	for (unsigned i = 0; i < source->runs->len && !spooler.error; i++) {
		spooler.run = &g_array_index(source->runs, struct run, i);
		find_cutters(&spooler);
		if (!cutters->len)
			continue;
		if (!raw_read_run(source->raw, spooler.run->id, take_chunk, &spooler, error)) {
			g_clear_error(&spooler.error);
			return false;
		}
		cut_all(&spooler, true);
		keep_unreported_losses(&spooler);
	}
	if (spooler.error)
		g_propagate_error(error, spooler.error);
	return !spooler.error;
}
