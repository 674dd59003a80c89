/* The threads in a run are a subsequence of the turns that its CPU had meanwhile: all of them if
 * the kernel is traced, else only those that reached user space. Matching greedily from the start
 * gives each thread the earliest turn that it can have had, and from the end the latest.
 */
#include "daemon/worker/decode/follow/estimate.h"

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/decode/guard.h"
#include "daemon/worker/decode/switches.h"

struct estimate_scan {
	GArray *estimates;
	const struct run *run;
	unsigned run_start; /* the index of the run's first estimate */
	bool saw_kernel, lost;
};

static void note_thread(struct raw_input *source, const struct stream *stream, int tid)
{
	const void *known = g_hash_table_lookup(source->untimed_threads, GINT_TO_POINTER(tid));

	g_hash_table_insert(source->untimed_threads, GINT_TO_POINTER(tid),
			    known && known != stream ? (void *)source : (void *)stream);
}

bool estimate_thread_roams(const struct raw_input *source, int tid)
{
	return g_hash_table_lookup(source->untimed_threads, GINT_TO_POINTER(tid)) == source;
}

static void scan_piece(struct raw_input *source, const struct piece *piece,
		       const struct packets *packets, struct estimate_scan *scan)
{
	GArray *all = scan->estimates;
	struct estimate *last = all->len > scan->run_start
					? &g_array_index(all, struct estimate, all->len - 1)
					: NULL;

	scan->lost |= !piece->continued;
	for (const struct packet *p = packets->items; p < packets->items + packets->count; p++) {
		struct estimate next = { .start = piece->offset + p->offset };

		scan->lost |= p->type == PACKET_LOSS;
		if (p->type != PACKET_CONTEXT || p->offset >= piece->size)
			continue;
		scan->saw_kernel |= (p->count & CONTEXT_LEVEL) > 0;
		next.tid = packet_tid(p, piece->stream, source->bare_metal);
		if (next.tid < 0 || (last && last->tid == next.tid && !scan->lost))
			continue;
		next.after_loss = scan->lost;
		scan->lost = false;
		if (last)
			last->end = next.start;
		note_thread(source, piece->stream, next.tid);
		g_array_append_val(all, next);
		last = &g_array_index(all, struct estimate, all->len - 1);
	}
	if (last)
		last->end = piece->offset + piece->size;
}

/* @exact holds while each thread, counted from the end, has the very next turn. */
static void match_backwards(struct estimate *estimates, size_t count, const struct turn *turns,
			    size_t n_turns, bool exact, int64_t unknown_until)
{
	for (struct estimate *e = estimates + count; e-- > estimates;) {
		size_t skipped = 0;

		for (; n_turns && turns[n_turns - 1].tid != e->tid; skipped++)
			n_turns--;
		if (!n_turns) {
			e->ceiling = MIN(e->ceiling, unknown_until);
			continue;
		}
		exact = exact && !skipped;
		e->ceiling = e->until_ns = MIN(e->ceiling, turns[n_turns - 1].until_ns);
		e->from_ns = MAX(e->floor, turns[n_turns - 1].from_ns);
		if (exact)
			e->floor = e->from_ns;
		exact = exact && !e->after_loss;
		n_turns -= !e->after_loss;
	}
}

static void match_forwards(struct estimate *estimates, size_t count, const struct turn *turns,
			   size_t n_turns)
{
	size_t next = 0;

	for (struct estimate *e = estimates; e < estimates + count; e++) {
		next -= next && e->after_loss;
		while (next < n_turns && turns[next].tid != e->tid)
			next++;
		if (next == n_turns)
			return;
		e->floor = CLAMP(turns[next].from_ns, e->floor, e->ceiling);
		next++;
	}
}

/* Turns up to the run's end, with no unknown time between them. */
static const struct turn *known_turns(const struct switches *switches, int cpu,
				      const struct raw_run *run, size_t *ret_count)
{
	size_t count, first;
	const struct turn *turns =
		switches_turns(switches, cpu, run->from_ns, run->until_ns, &count);

	*ret_count = 0;
	if (!count || run->until_ns == TIME_MAX || turns[count - 1].until_ns < run->until_ns)
		return NULL;
	for (first = count - 1; first && turns[first - 1].until_ns == turns[first].from_ns;)
		first--;
	*ret_count = count - first;
	return turns + first;
}

static void match_run(const struct raw_input *source, const struct stream *stream,
		      struct estimate_scan *scan)
{
	size_t count = scan->estimates->len - scan->run_start, n_turns;
	struct estimate *estimates;
	const struct raw_run *run;
	const struct turn *turns;

	if (!count || !scan->run)
		return;
	estimates = &g_array_index(scan->estimates, struct estimate, scan->run_start);
	run = &scan->run->raw;
	turns = known_turns(source->switches, stream->unit.cpu, run, &n_turns);
	for (struct estimate *e = estimates; e < estimates + count; e++) {
		e->from_ns = e->until_ns = NO_TIME;
		e->floor = run->from_ns;
		e->ceiling = run->until_ns;
	}
	if (!n_turns || source->ordinal_times)
		return;
	match_backwards(estimates, count, turns, n_turns, scan->saw_kernel && !scan->lost,
			turns->from_ns > run->from_ns ? turns->from_ns : TIME_MAX);
	if (turns->from_ns <= run->from_ns)
		match_forwards(estimates, count, turns, n_turns);
	for (struct estimate *e = estimates; e < estimates + count; e++)
		e->unordered = switches_ran_elsewhere(source->switches, e->tid, stream->unit.cpu,
						      e->floor, e->ceiling);
}

/* Keep the estimates only if some have a time, and let no time fall. */
static void settle(GArray *estimates)
{
	int64_t time = NO_TIME;

	for (unsigned i = 0; i < estimates->len; i++) {
		struct estimate *e = &g_array_index(estimates, struct estimate, i);

		if (e->from_ns <= TIME_MIN)
			e->from_ns = e->until_ns;
		if (e->until_ns == NO_TIME)
			continue;
		e->from_ns = MAX(time, e->from_ns);
		e->until_ns = time = MAX(e->from_ns, e->until_ns);
	}
	if (time == NO_TIME)
		g_array_set_size(estimates, 0);
}

static bool is_worth_scanning(const struct raw_input *source, const struct stream *stream)
{
	size_t n_turns;

	switches_turns(source->switches, stream->unit.cpu, TIME_MIN, TIME_MAX, &n_turns);
	if (!stream->pieces->len || stream_piece(stream, 0)->run->raw.tid >= 0 ||
	    !(stream->unit.configr & (CONFIGR_CONTEXT_ID | CONFIGR_VMID)))
		return false;
	return n_turns || source->streams->len > 1;
}

bool estimate_stream(struct raw_input *source, struct stream *stream, struct parser *parser,
		     GError **error)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	struct estimate_scan scan = { .estimates = stream->estimates };
	const struct piece *piece;

	if (!is_worth_scanning(source, stream))
		return true;
	for (unsigned i = 0; (piece = stream_piece(stream, i)); i++) {
		if (piece->run != scan.run) {
			match_run(source, stream, &scan);
			scan = (struct estimate_scan){ stream->estimates, piece->run,
						       stream->estimates->len, false, false };
		}
		if (!source_read_piece(source, piece, bytes, error))
			return false;
		guard_enter(piece);
		scan_piece(source, piece, parser_parse(parser, piece, bytes->data), &scan);
		guard_leave();
	}
	match_run(source, stream, &scan);
	settle(stream->estimates);
	return true;
}

/* The last estimate that starts at or before @offset, else the first. */
static const struct estimate *estimate_at(const struct stream *stream, uint64_t offset)
{
	const struct estimate *estimates = (const struct estimate *)stream->estimates->data;
	size_t low = 0, high = stream->estimates->len;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (estimates[middle].start <= offset)
			low = middle;
		else
			high = middle;
	}
	return &estimates[low];
}

static struct clock_moment moment_at(const struct piece *piece, uint64_t offset)
{
	const struct estimate *e = estimate_at(piece->stream, offset);
	struct clock_moment moment = { NO_TIME, e->floor, e->ceiling, e->unordered };

	/* Before a run's first context, or in a run that has none. */
	if (offset < e->start || (offset >= e->end && !piece->continued && e->end <= piece->offset))
		return (struct clock_moment){ NO_TIME, piece->run->raw.from_ns,
					      piece->run->raw.until_ns, false };
	if (e->until_ns != NO_TIME)
		moment.ns = e->from_ns +
			    (int64_t)((__uint128_t)time_between(e->from_ns, e->until_ns) *
				      (MIN(offset, e->end) - e->start) / (e->end - e->start));
	return moment;
}

int64_t estimate_start(const struct piece *piece)
{
	const struct estimate *e = estimate_at(piece->stream, piece->offset);
	const struct estimate *end = &g_array_index(piece->stream->estimates, struct estimate,
						    piece->stream->estimates->len);

	for (; e < end && e->start < piece->offset + piece->size; e++)
		if (e->end > piece->offset && e->from_ns != NO_TIME)
			return moment_at(piece, MAX(e->start, piece->offset)).ns;
	return NO_TIME;
}

static void add_moment(const struct piece *piece, struct packets *packets, GArray *moments,
		       uint32_t packet_offset, uint64_t offset)
{
	struct clock_moment moment = moment_at(piece, piece->offset + offset);

	packets_add(packets, PACKET_TIME, packet_offset, 0);
	g_array_append_val(moments, moment);
}

void estimate_date(const struct piece *piece, struct packets *packets, GArray *moments)
{
	g_autofree struct packet *old = g_memdup2(packets->items, packets->count * sizeof(*old));
	const size_t count = packets->count, first = packets->first;

	packets->count = 0;
	for (size_t i = 0; i < count; i++) {
		uint32_t offset = old[i].offset;
		bool is_context = old[i].type == PACKET_CONTEXT;
		bool ends_stretch = offset && (is_context || old[i].type == PACKET_TRACE_ON);

		if (i == first)
			packets->first = packets->count;
		if (i == first || ends_stretch)
			add_moment(piece, packets, moments, offset, offset - ends_stretch);
		if (old[i].type != PACKET_TIME)
			*packets_add(packets, PACKET_ATOMS, 0, 0) = old[i];
		if (is_context)
			add_moment(piece, packets, moments, offset, offset);
	}
	add_moment(piece, packets, moments, packets->end_offset, packets->end_offset - 1);
}
