#include "daemon/worker/decode/join/bad_times.h"

#include "daemon/worker/decode/join/traced_thread.h"
#include "daemon/worker/decode/switches.h"

static bool may_have_moved_threads(const struct raw_input *source, int cpu, int64_t from,
				   int64_t until)
{
	size_t count;

	for (const struct turn *turn = switches_turns(source->switches, cpu, from, until, &count);
	     count--; turn++)
		if (turn->tid > 0 &&
		    switches_ran_elsewhere(source->switches, turn->tid, cpu, from, until))
			return true;
	return source->streams->len > 1 && !switches_cover(source->switches, cpu, from, from + 1);
}

void bad_times_enter(struct bad_times *bad, const struct raw_input *source,
		     const struct fed_piece *fed, struct coverage *coverage)
{
	const struct time_doubt *doubt = &fed->events.doubt;
	const struct stream *stream = fed->piece->stream;
	const int64_t from = doubt->undated_from_ns;
	const int64_t until = doubt->undated_until_ns == NO_TIME ? fed->piece->run->raw.until_ns
								 : doubt->undated_until_ns;

	if (!doubt->exists || stream->time_source != TIME_COUNTER ||
	    (bad->unordered_from_ns <= from && bad->unordered_until_ns >= until) ||
	    !may_have_moved_threads(source, stream->unit.cpu, from, until))
		return;
	bad->unordered_from_ns = from;
	bad->unordered_until_ns = until;
	coverage_add_loss(coverage, stream, from, until, GAP_UNSEEN);
}

/* A clock that has gone back for good makes one gap, and not one for each piece. */
void bad_times_leave(struct bad_times *bad, const struct fed_piece *fed, GArray *gaps)
{
	const struct time_doubt *doubt = &fed->events.doubt;
	const struct open_gap gap = { .stream = fed->piece->stream->id,
				      .from_ns = doubt->from_ns,
				      .until_ns = doubt->until_ns,
				      .reason = GAP_BAD_TIME };
	struct open_gap *last =
		bad->gap ? &g_array_index(gaps, struct open_gap, bad->gap - 1) : NULL;

	if (!doubt->exists) {
		bad->gap = 0;
	} else if (last && (last->until_ns == NO_TIME || last->until_ns >= gap.from_ns)) {
		last->until_ns = gap.until_ns;
	} else {
		g_array_append_val(gaps, gap);
		bad->gap = gaps->len;
	}
}
