#include "daemon/worker/decode/follow/clock.h"

#include "daemon/worker/decode/follow/estimate.h"
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/follow/timestamps.h"
#include "daemon/worker/decode/guard.h"
#include "daemon/worker/decode/switches.h"

#define USUAL_START 512 /* bytes of a piece that hold its first timestamp */

/* The start of a piece. */
struct clock_point {
	bool has_time;
	uint64_t ticks;
	int tid;
};

const char *time_source_name(enum time_source time_source)
{
	static const char *const names[] = { "counter", "estimated", "ticks", "none" };

	return names[time_source];
}

static int64_t convert(const struct raw_input *source, enum time_source time_source, uint64_t ticks)
{
	if (time_source == TIME_TICKS)
		return (int64_t)(ticks - source->first_ticks);
	return raw_clock_time(&source->clock, ticks);
}

static bool is_within_run(const struct piece *piece, int64_t time)
{
	return time >= 0 && time_add(time, CLOCK_SLACK_NS) >= piece->run->raw.from_ns &&
	       time - CLOCK_SLACK_NS <= piece->run->raw.until_ns;
}

/* Returns whether the clock is seen to move. */
static bool take_sample(const struct raw_input *source, const struct piece *piece,
			const struct packets *packets, struct clock_point *sample)
{
	bool moves = false;

	*sample = (struct clock_point){ .tid = -1 };
	for (const struct packet *p = packets->items; p < packets->items + packets->count; p++) {
		if (p->type == PACKET_CONTEXT && !sample->has_time)
			sample->tid = packet_tid(p, piece->stream, source->bare_metal);
		if (p->type != PACKET_TIME)
			continue;
		if (!sample->ticks)
			sample->ticks = p->value;
		sample->has_time = true;
		moves |= p->value != 0;
	}
	return moves;
}

/* @ret_moves is set if the clock is seen to move. Mostly the first bytes tell. */
static bool sample_piece(const struct raw_input *source, const struct piece *piece,
			 struct parser *parser, GByteArray *bytes, struct clock_point *sample,
			 bool *ret_moves, GError **error)
{
	struct piece start = *piece;

	start.size = MIN(piece->size, USUAL_START);
	start.overlap = 0;
	for (const struct piece *part = &start;; part = piece) {
		bool moves;

		if (!source_read_piece(source, part, bytes, error))
			return false;
		guard_enter(piece);
		moves = take_sample(source, piece, parser_peek(parser, part, bytes->data), sample);
		guard_leave();
		*ret_moves |= moves;
		if (moves || part->size == piece->size)
			return true;
	}
}

/* Returns the pieces' samples, none if the stream has no timestamps that move, or NULL. */
static GArray *sample_stream(const struct raw_input *source, const struct stream *stream,
			     struct parser *parser, GError **error)
{
	g_autoptr(GArray) samples = g_array_new(false, false, sizeof(struct clock_point));
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	const struct piece *piece;
	bool moves = false;

	while (stream->unit.configr & CONFIGR_TIMESTAMPS &&
	       (piece = stream_piece(stream, samples->len))) {
		struct clock_point sample;

		if (!sample_piece(source, piece, parser, bytes, &sample, &moves, error))
			return NULL;
		g_array_append_val(samples, sample);
	}
	if (!moves)
		g_array_set_size(samples, 0);
	return g_steal_pointer(&samples);
}

static bool agrees_with_sideband(const struct raw_input *source, const struct piece *piece,
				 const struct clock_point *sample)
{
	int64_t time = convert(source, TIME_COUNTER, sample->ticks);
	int cpu = piece->stream->unit.cpu;

	if (!is_within_run(piece, time))
		return false;
	return sample->tid <= 0 ||
	       !switches_cover(source->switches, cpu, time - CLOCK_SLACK_NS, time) ||
	       switches_thread_at(source->switches, cpu, time) < 0 ||
	       switches_time_on(source->switches, sample->tid, cpu, time - CLOCK_SLACK_NS,
				time_add(time, CLOCK_SLACK_NS)) > 0;
}

/* While KVM has a virtual CPU loaded, that one's offset may be taken off the host's timestamps. */
static bool may_be_guest_time(const struct raw_input *source, const struct piece *piece,
			      const struct clock_point *sample)
{
	return piece->run->raw.from_ns > 0 && convert(source, TIME_COUNTER, sample->ticks) <
						      piece->run->raw.from_ns - CLOCK_SLACK_NS;
}

/* Older trace units do not say what their timestamps count, so the sideband has to confirm it. */
static bool is_the_counter(const struct raw_input *source, const struct stream *stream,
			   const GArray *samples)
{
	int votes = 0;

	for (unsigned i = 0; i < samples->len && source->has_clock; i++) {
		const struct clock_point *sample = &g_array_index(samples, struct clock_point, i);
		const struct piece *piece = stream_piece(stream, i);

		if (sample->has_time && !may_be_guest_time(source, piece, sample))
			votes += agrees_with_sideband(source, piece, sample) ? 1 : -1;
	}
	return votes > 0;
}

static bool choose_time_source(struct raw_input *source, struct stream *stream,
			       const GArray *samples, struct parser *parser, GError **error)
{
	if (is_the_counter(source, stream, samples)) {
		stream->time_source = TIME_COUNTER;
		return true;
	}
	if (!estimate_stream(source, stream, parser, error))
		return false;
	stream->time_source = stream->estimates->len ? TIME_ESTIMATED
			      : samples->len	     ? TIME_TICKS
						     : TIME_NONE;
	return true;
}

/* Ticks cannot be set beside real times, so they serve only where there are none. */
static void settle_time_sources(struct raw_input *source, const GPtrArray *all_samples)
{
	bool has_real = source->trigger_ns != NO_TIME, has_time = false;

	for (unsigned i = 0; i < source->streams->len; i++)
		has_real |= stream_has_real_times(source->streams->pdata[i]);
	source->first_ticks = UINT64_MAX;
	for (unsigned i = 0; i < source->streams->len; i++) {
		struct stream *stream = source->streams->pdata[i];
		const GArray *samples = all_samples->pdata[i];

		if (stream->time_source == TIME_TICKS && has_real)
			stream->time_source = TIME_NONE;
		if (stream->time_source == TIME_NONE)
			continue;
		source->time_source = MAX(source->time_source, stream->time_source);
		has_time = true;
		for (unsigned k = 0; k < samples->len; k++) {
			const struct clock_point *sample =
				&g_array_index(samples, struct clock_point, k);

			if (sample->has_time) {
				source->first_ticks = MIN(source->first_ticks, sample->ticks);
				break;
			}
		}
	}
	if (!has_time)
		source->time_source = TIME_NONE;
}

static int64_t first_time(const struct raw_input *source, const struct piece *piece,
			  const GArray *samples)
{
	enum time_source time_source = piece->stream->time_source;
	const struct clock_point *sample;
	int64_t time;

	if (time_source == TIME_ESTIMATED)
		return estimate_start(piece);
	if (time_source == TIME_NONE)
		return NO_TIME;
	sample = &g_array_index(samples, struct clock_point, piece->number);
	time = convert(source, time_source, sample->ticks);
	if (!sample->has_time || time < 0 ||
	    (time_source == TIME_COUNTER && !is_within_run(piece, time)))
		return NO_TIME;
	return time;
}

/* One damaged timestamp must not hold back all that follow it. */
static void drop_outliers(struct stream *stream)
{
	int64_t before = TIME_MIN;
	struct piece *piece;

	for (unsigned i = 0; (piece = stream_piece(stream, i)); i++) {
		const struct piece *next = stream_piece(stream, i + 1);

		if (piece->first_ns < before ||
		    (next && next->first_ns >= before && piece->first_ns > next->first_ns))
			piece->first_ns = NO_TIME;
		before = MAX(before, piece->first_ns);
	}
}

static void date_pieces(struct raw_input *source, struct stream *stream, const GArray *samples)
{
	int64_t order = TIME_MIN;
	struct piece *piece;

	for (unsigned i = 0; (piece = stream_piece(stream, i)); i++)
		piece->first_ns = first_time(source, piece, samples);
	drop_outliers(stream);
	for (unsigned i = 0; (piece = stream_piece(stream, i)); i++) {
		if (piece->first_ns != NO_TIME)
			order = piece->first_ns;
		else if (stream->time_source != TIME_TICKS && !piece->continued)
			order = MAX(order, piece->run->raw.from_ns);
		piece->order = order;
		if (source->trigger_ns == NO_TIME && piece->first_ns != NO_TIME &&
		    (source->origin_ns == NO_TIME || piece->first_ns < source->origin_ns))
			source->origin_ns = piece->first_ns;
	}
}

bool clock_survey(struct raw_input *source, GError **error)
{
	g_autoptr(GPtrArray) all_samples =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	AUTO(parser) struct parser *parser = parser_new(true);

	for (unsigned i = 0; i < source->streams->len; i++) {
		struct stream *stream = source->streams->pdata[i];
		GArray *samples = sample_stream(source, stream, parser, error);

		if (!samples)
			return false;
		g_ptr_array_add(all_samples, samples);
		if (!choose_time_source(source, stream, samples, parser, error))
			return false;
	}
	settle_time_sources(source, all_samples);
	source->origin_ns = source->trigger_ns;
	for (unsigned i = 0; i < source->streams->len; i++)
		date_pieces(source, source->streams->pdata[i], all_samples->pdata[i]);
	return true;
}

struct time_doubt clock_date(const struct raw_input *source, const struct piece *piece,
			     struct packets *packets, GArray *moments)
{
	const struct piece *next = stream_piece(piece->stream, piece->number + 1);
	struct clock_moment ends = { NO_TIME, piece->run->raw.from_ns, piece->run->raw.until_ns,
				     false };
	struct time_doubt doubt = { 0 };

	if (piece->stream->time_source == TIME_COUNTER && piece->continued)
		ends.floor = MAX(ends.floor, piece[-1].order);
	if (piece->stream->time_source == TIME_COUNTER && next && next->first_ns != NO_TIME)
		ends.ceiling = MIN(ends.ceiling, next->first_ns);
	g_array_set_size(moments, 0);
	g_array_append_val(moments, ends);
	if (piece->stream->time_source == TIME_ESTIMATED)
		estimate_date(piece, packets, moments);
	else
		doubt = timestamps_date(source, piece, packets, moments);
	g_array_append_val(moments, ends);
	return doubt;
}
