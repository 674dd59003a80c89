#include "daemon/worker/decode/join/coverage.h"

#include "daemon/worker/decode/switches.h"

/* A thread counts as having run in a lost span unless the switch records show that it did not, and
 * in a span in which tracing was merely off (GAP_UNSEEN) only if they show that it did.
 */
struct traced_period {
	int64_t from, until;
	int64_t latest; /* the latest end of this span and all before it */
	int cpu;
	enum gap_reason reason;
};

/* A check looks at the spans of the CPUs that the thread was on, and at those in which it is not
 * known who ran. So its cost does not grow with the number of CPUs.
 */
struct coverage {
	const struct raw_input *source;
	GHashTable *by_cpu; /* arrays of struct traced_period */
	GArray *blind;	    /* `latest` is the end of the part that switch records do not cover */
	GArray *endless;    /* blind too; apart, or no search of the others could stop early */
	int64_t end;
	bool misses_turns;
};

static GArray *spans_new(void)
{
	return g_array_new(false, false, sizeof(struct traced_period));
}

static void append_span(GArray *spans, struct traced_period span, int64_t end)
{
	span.latest =
		spans->len ? MAX(end,
				 g_array_index(spans, struct traced_period, spans->len - 1).latest)
			   : end;
	g_array_append_val(spans, span);
}

static bool switches_apply(const struct raw_input *source)
{
	return source->time_source <= TIME_ESTIMATED;
}

static void add_span(struct coverage *coverage, int cpu, int64_t from, int64_t until,
		     enum gap_reason reason)
{
	const struct raw_input *source = coverage->source;
	const struct traced_period span = { MAX(from, TIME_MIN), until, until, cpu, reason };
	GArray *own = g_hash_table_lookup(coverage->by_cpu, GINT_TO_POINTER(cpu));
	int64_t blind_until =
		switches_apply(source) ? switches_known_since(source->switches, cpu, until) : until;

	if (span.until <= span.from)
		return;
	if (!own)
		g_hash_table_insert(coverage->by_cpu, GINT_TO_POINTER(cpu), own = spans_new());
	append_span(own, span, until);
	if (reason != GAP_UNSEEN && blind_until > span.from)
		append_span(until == TIME_MAX ? coverage->endless : coverage->blind, span,
			    blind_until);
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

bool piece_follows_clean_stop(const struct piece *piece)
{
	return piece->loss == GAP_SNAPSHOT && piece->number &&
	       piece->stream->framing == RAW_UNFRAMED && stream_has_real_times(piece->stream);
}

int64_t piece_covered_from(const struct piece *piece)
{
	const struct piece *later = piece;

	if ((piece->loss == GAP_NONE && piece->stream->time_source != TIME_TICKS) ||
	    piece_follows_clean_stop(piece))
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

/* The daemon starts each CPU's trace from that CPU, and nothing but a scope filters it. */
static bool traces_every_thread(const struct raw_input *source)
{
	return source->trigger_ns != NO_TIME && !source->scope;
}

/* Where the kernel is traced, every switch leaves a timestamp after it. If one did not, the trace
 * had halted without a sign, as it can in deep idle.
 */
static void add_silent_end(struct coverage *coverage, const struct piece *piece, int64_t last_ns)
{
	const struct stream *stream = piece->stream;
	const int64_t until = piece->run->raw.until_ns;
	const struct turn *turns;
	size_t count;

	if (!traces_every_thread(coverage->source) || stream->time_source != TIME_COUNTER ||
	    last_ns == NO_TIME)
		return;
	turns = switches_turns(coverage->source->switches, stream->unit.cpu, last_ns, until,
			       &count);
	for (size_t i = 0; i < count; i++)
		if (turns[i].from_ns > last_ns) {
			coverage_add_loss(coverage, stream, turns[i].from_ns, until, GAP_UNSEEN);
			return;
		}
}

void coverage_pass_piece(struct coverage *coverage, const struct piece *piece, int64_t last_ns,
			 bool ends_in_kernel)
{
	const struct stream *stream = piece->stream;
	const struct piece *next = stream_piece(stream, piece->number + 1);
	bool ends_run = !next || next->run != piece->run;
	int64_t end =
		ends_run && stream_has_real_times(stream) ? piece->run->raw.until_ns : last_ns;

	/* A TRBE stops some time before its interrupt is served. */
	if (next && next->loss != GAP_NONE && next->loss != GAP_SNAPSHOT)
		end = last_ns;
	else if (ends_run && ends_in_kernel)
		add_silent_end(coverage, piece, last_ns);
	if (next && !next->continued)
		add_span_before(coverage, next, end);
	else if (!next && stream_has_real_times(stream) && stream->until_ns < coverage->end)
		coverage_add_loss(coverage, stream, stream->until_ns, TIME_MAX,
				  stream->unreported_loss ?: GAP_UNSEEN);
}

/* A CPU without pieces was traced only if it had a whole run that could hold nothing. */
static void add_silent_cpus(struct coverage *coverage)
{
	const GPtrArray *streams = coverage->source->streams;
	g_autoptr(GArray) cpus = switches_cpus(coverage->source->switches);
	g_autoptr(GHashTable) traced_from = g_hash_table_new(NULL, NULL);
	static const int64_t always = TIME_MIN;

	for (unsigned i = 0; i < streams->len; i++) {
		const struct stream *stream = streams->pdata[i];
		void *cpu = GINT_TO_POINTER(stream->unit.cpu);

		if (stream->pieces->len && stream->time_source != TIME_NONE)
			g_hash_table_insert(traced_from, cpu, (void *)&always);
		else if (!stream->pieces->len && stream->whole_from_ns != NO_TIME &&
			 !stream->unreported_loss && !traces_every_thread(coverage->source) &&
			 g_hash_table_lookup(traced_from, cpu) != &always)
			g_hash_table_insert(traced_from, cpu, (void *)&stream->whole_from_ns);
	}
	for (unsigned i = 0; i < cpus->len; i++) {
		int cpu = g_array_index(cpus, int, i);
		const int64_t *from = g_hash_table_lookup(traced_from, GINT_TO_POINTER(cpu));

		add_span(coverage, cpu, TIME_MIN, from ? *from : TIME_MAX,
			 from || !coverage->source->is_early ? GAP_UNSEEN : GAP_UNDECODED);
	}
}

/* The rings of a snapshot stop within moments of one another; one that stopped long before failed.
 */
static int64_t find_end(const struct raw_input *source)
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

/* A CPU that stayed paused until the freeze ended its trace there. */
static void add_pauses(struct coverage *coverage)
{
	const struct raw_input *source = coverage->source;

	for (unsigned i = 0; i < source->pauses->len; i++) {
		const struct raw_pause *pause = &g_array_index(source->pauses, struct raw_pause, i);

		add_span(coverage, pause->cpu, pause->from_ns, pause->until_ns, GAP_UNSEEN);
		if (pause->until_ns == TIME_MAX && pause->from_ns >= source->trigger_ns)
			coverage->end = MIN(coverage->end, pause->from_ns);
	}
}

/* A thread may leave a scope for a while, and an ETR's driver can lose the trace of two CPUs that
 * stop at the same moment. Nothing records either, but the thread then has a turn without trace.
 * Where the kernel is not traced, so has one that never reaches user space; that is put up with
 * only on an ETR.
 */
static bool may_miss_turns(const struct raw_input *source)
{
	bool has_etr = false;

	for (unsigned i = 0; i < source->streams->len; i++)
		has_etr |=
			((const struct stream *)source->streams->pdata[i])->framing != RAW_UNFRAMED;
	return source->scope && source->time_source == TIME_COUNTER &&
	       (has_etr || source->scope_shows_every_turn);
}

struct coverage *coverage_new(const struct raw_input *source)
{
	struct coverage *coverage = g_new0(struct coverage, 1);

	coverage->source = source;
	coverage->by_cpu = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	coverage->blind = spans_new();
	coverage->endless = spans_new();
	coverage->end = find_end(source);
	coverage->misses_turns = may_miss_turns(source);
	for (unsigned i = 0; i < source->streams->len; i++) {
		const struct piece *first = stream_piece(source->streams->pdata[i], 0);

		if (first)
			add_span_before(coverage, first, TIME_MIN);
	}
	if (switches_apply(source)) {
		add_silent_cpus(coverage);
		add_pauses(coverage);
	}
	return coverage;
}

void coverage_free(struct coverage *coverage)
{
	g_hash_table_unref(coverage->by_cpu);
	g_array_unref(coverage->blind);
	g_array_unref(coverage->endless);
	g_free(coverage);
}

/* Nothing is known of the span's CPU, unless the thread was on others all the while. */
static bool may_have_run_blind(const struct raw_input *source, const struct traced_period *span,
			       int tid, int64_t from, int64_t until)
{
	return !switches_apply(source) ||
	       (!switches_cover(source->switches, span->cpu, from, until) &&
		switches_time_on(source->switches, tid, -1, from, until) <
			time_between(from, until));
}

static bool surely_ran(UNUSED const struct raw_input *source,
		       UNUSED const struct traced_period *span, UNUSED int tid, UNUSED int64_t from,
		       UNUSED int64_t until)
{
	return true;
}

static enum gap_reason check_spans(const struct raw_input *source, const GArray *spans,
				   typeof(surely_ran) *ran, int tid, int64_t from, int64_t until)
{
	for (unsigned i = spans ? spans->len : 0; i-- > 0;) {
		const struct traced_period *span = &g_array_index(spans, struct traced_period, i);
		int64_t start = MAX(from, span->from), end = MIN(until, span->until);

		if (span->latest <= from)
			break;
		if (start < end && ran(source, span, tid, start, end))
			return span->reason;
	}
	return GAP_NONE;
}

/* Such a reason says more than GAP_UNSEEN. */
static bool is_loss(enum gap_reason reason)
{
	return reason != GAP_NONE && reason != GAP_UNSEEN;
}

enum gap_reason coverage_check(const struct coverage *coverage, int tid, int64_t from,
			       int64_t until)
{
	const struct raw_input *source = coverage->source;
	enum gap_reason reason = GAP_NONE;
	const struct turn *turns = NULL;
	int64_t on_cpu = 0;
	size_t count = 0;

	if (switches_apply(source))
		turns = switches_turns_of(source->switches, tid, from, until, &count);
	while (count-- > 0 && !is_loss(reason)) {
		const struct turn *turn = &turns[count];
		const GArray *own =
			g_hash_table_lookup(coverage->by_cpu, GINT_TO_POINTER(turn->cpu));
		int64_t start = MAX(from, turn->from_ns), end = MIN(until, turn->until_ns);

		reason = check_spans(source, own, surely_ran, tid, start, end) ?: reason;
		if (coverage->misses_turns && turn->from_ns > from && turn->until_ns < until)
			reason = reason ?: GAP_UNSEEN;
		on_cpu = time_add(on_cpu, time_between(start, end));
	}
	if (is_loss(reason) || on_cpu >= time_between(from, until))
		return reason;
	reason = check_spans(source, coverage->endless, may_have_run_blind, tid, from, until)
			 ?: reason;
	return check_spans(source, coverage->blind, may_have_run_blind, tid, from, until) ?: reason;
}

bool coverage_ran_in_pause(const struct coverage *coverage, int tid, int64_t from)
{
	const struct raw_input *source = coverage->source;

	for (unsigned i = 0; i < source->pauses->len && switches_apply(source); i++) {
		const struct raw_pause *pause = &g_array_index(source->pauses, struct raw_pause, i);
		const int64_t start = MAX(from, pause->from_ns),
			      end = MIN(pause->until_ns, coverage->end);

		if (start < end && switches_time_on(source->switches, tid, pause->cpu, start, end))
			return true;
	}
	return false;
}

int64_t coverage_end(const struct coverage *coverage)
{
	return coverage->end;
}
