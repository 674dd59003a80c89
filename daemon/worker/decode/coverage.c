#include "daemon/worker/decode/coverage.h"

#include "daemon/worker/decode/switches.h"

/* A thread counts as having run in a lost span unless the switch records show that it did not, and
 * in a span in which tracing was merely off (GAP_UNSEEN) only if they show that it did.
 */
struct span {
	int64_t from, until;
	int64_t latest; /* the latest end of this span and all before it */
	int cpu;
	enum gap_reason reason;
};

struct coverage {
	const struct source *source;
	GArray *spans;
	GArray *endless; /* apart, or no search of the others could stop early */
	int64_t end;
};

static void add_span(struct coverage *coverage, int cpu, int64_t from, int64_t until,
		     enum gap_reason reason)
{
	GArray *spans = until == TIME_MAX ? coverage->endless : coverage->spans;
	struct span span = { MAX(from, TIME_MIN), until, until, cpu, reason };

	if (span.until <= span.from)
		return;
	if (spans->len)
		span.latest = MAX(until, g_array_index(spans, struct span, spans->len - 1).latest);
	g_array_append_val(spans, span);
}

static bool is_cpu_wide(const struct stream *stream)
{
	return stream->pieces->len && stream_piece(stream, 0)->run->raw.tid < 0;
}

void coverage_add_loss(struct coverage *coverage, const struct stream *stream, int64_t from,
		       int64_t until, enum gap_reason reason)
{
	if (stream->time_source != TIME_NONE && is_cpu_wide(stream))
		add_span(coverage, stream->unit.cpu, from, until, reason);
}

int64_t piece_covered_from(const struct piece *piece)
{
	const struct piece *later = piece;

	if (piece->loss == GAP_NONE && piece->stream->time_source != TIME_TICKS)
		return piece->run->raw.from_ns;
	while (later && later->first_ns == NO_TIME)
		later = stream_piece(piece->stream, later->number + 1);
	return later ? later->first_ns : TIME_MAX;
}

static void add_span_before(struct coverage *coverage, const struct piece *piece, int64_t from)
{
	coverage_add_loss(coverage, piece->stream, from, piece_covered_from(piece),
			  piece->loss ?: GAP_UNSEEN);
}

void coverage_pass_piece(struct coverage *coverage, const struct piece *piece, int64_t last_ns)
{
	const struct stream *stream = piece->stream;
	const struct piece *next = stream_piece(stream, piece->number + 1);
	bool ends_run = !next || next->run != piece->run;
	int64_t end =
		ends_run && stream_has_real_times(stream) ? piece->run->raw.until_ns : last_ns;

	/* A TRBE stops some time before its interrupt is served. */
	if (next && next->loss != GAP_NONE && next->loss != GAP_SNAPSHOT)
		end = last_ns;
	if (next && !next->continued)
		add_span_before(coverage, next, end);
	else if (!next && stream_has_real_times(stream) && stream->until_ns < coverage->end)
		coverage_add_loss(coverage, stream, stream->until_ns, TIME_MAX,
				  stream->unreported_loss ?: GAP_UNSEEN);
}

/* A CPU without pieces was traced only if it had a whole run, which held nothing. */
static void add_silent_cpu(struct coverage *coverage, int cpu)
{
	const GPtrArray *streams = coverage->source->streams;
	int64_t until = TIME_MAX;

	for (unsigned i = 0; i < streams->len; i++) {
		const struct stream *stream = streams->pdata[i];

		if (stream->unit.cpu != cpu)
			continue;
		if (stream->pieces->len && stream->time_source != TIME_NONE)
			return;
		if (!stream->pieces->len && stream->whole_from_ns != NO_TIME &&
		    !stream->unreported_loss)
			until = stream->whole_from_ns;
	}
	add_span(coverage, cpu, TIME_MIN, until, GAP_UNSEEN);
}

/* The rings of a snapshot stop within moments of one another; one that stopped long before failed.
 */
static int64_t find_end(const struct source *source)
{
	int64_t last = NO_TIME, end;

	for (unsigned i = 0; i < source->streams->len; i++) {
		const struct stream *stream = source->streams->pdata[i];

		if (stream_has_real_times(stream) && stream->until_ns != TIME_MAX)
			last = MAX(last, stream->until_ns);
	}
	end = last;
	for (unsigned i = 0; i < source->streams->len && source->trigger_ns != NO_TIME; i++) {
		const struct stream *stream = source->streams->pdata[i];

		if (stream->until_ns >= source->trigger_ns)
			end = MIN(end, stream->until_ns);
	}
	return end;
}

struct coverage *coverage_new(const struct source *source)
{
	struct coverage *coverage = g_new0(struct coverage, 1);
	g_autoptr(GArray) cpus = switches_cpus(source->switches);

	coverage->source = source;
	coverage->spans = g_array_new(false, false, sizeof(struct span));
	coverage->endless = g_array_new(false, false, sizeof(struct span));
	coverage->end = find_end(source);
	for (unsigned i = 0; i < source->streams->len; i++) {
		const struct piece *first = stream_piece(source->streams->pdata[i], 0);

		if (first)
			add_span_before(coverage, first, TIME_MIN);
	}
	for (unsigned i = 0; i < cpus->len && source->time_source <= TIME_ESTIMATED; i++)
		add_silent_cpu(coverage, g_array_index(cpus, int, i));
	return coverage;
}

void coverage_free(struct coverage *coverage)
{
	g_array_unref(coverage->spans);
	g_array_unref(coverage->endless);
	g_free(coverage);
}

static bool may_have_run(const struct source *source, const struct span *span, int tid,
			 int64_t from, int64_t until)
{
	from = MAX(from, span->from);
	until = MIN(until, span->until);
	if (until <= from)
		return false;
	if (source->time_source > TIME_ESTIMATED)
		return span->reason != GAP_UNSEEN;
	if (switches_time_on(source->switches, tid, span->cpu, from, until) > 0)
		return true;
	if (span->reason == GAP_UNSEEN || switches_cover(source->switches, span->cpu, from, until))
		return false;
	/* Nothing is known of that CPU, but the thread may have been on others all the while. */
	return switches_time_on(source->switches, tid, -1, from, until) < time_between(from, until);
}

static enum gap_reason check_spans(const struct source *source, const GArray *spans, int tid,
				   int64_t from, int64_t until)
{
	for (unsigned i = spans->len; i-- > 0;) {
		const struct span *span = &g_array_index(spans, struct span, i);

		if (span->latest <= from)
			break;
		if (may_have_run(source, span, tid, from, until))
			return span->reason;
	}
	return GAP_NONE;
}

enum gap_reason coverage_check(const struct coverage *coverage, int tid, int64_t from,
			       int64_t until)
{
	return check_spans(coverage->source, coverage->spans, tid, from, until)
		       ?: check_spans(coverage->source, coverage->endless, tid, from, until);
}

int64_t coverage_end(const struct coverage *coverage)
{
	return coverage->end;
}
