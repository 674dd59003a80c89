#include "daemon/worker/gdb/motion.h"

#include "daemon/worker/decode/follow/a64.h"

#define MAX_TOLD_GAPS 4

struct run_target {
	const GArray *addresses;
	struct code_map *code;
};

unsigned address_index(const GArray *addresses, uint64_t address)
{
	unsigned low = 0, high = addresses->len;

	while (low < high) {
		const unsigned middle = low + (high - low) / 2;

		if (g_array_index(addresses, uint64_t, middle) < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool addresses_hold(const GArray *addresses, uint64_t address)
{
	const unsigned index = address_index(addresses, address);

	return index < addresses->len && g_array_index(addresses, uint64_t, index) == address;
}

/* Code that gdb does not have may hold a breakpoint that it has yet to set. */
static bool is_target(void *context, const struct replay_range *range, uint32_t *first,
		      uint32_t *last)
{
	const struct run_target *target = context;
	const uint64_t *addresses = (const uint64_t *)target->addresses->data;
	const uint64_t high = range->start + (uint64_t)*last * A64_SIZE;
	unsigned index;

	if (!code_map_holds(target->code, range))
		return true;
	index = address_index(target->addresses, range->start + (uint64_t)*first * A64_SIZE);
	if (index == target->addresses->len || addresses[index] > high)
		return false;
	*first = (uint32_t)((addresses[index] - range->start) / A64_SIZE);
	while (index + 1 < target->addresses->len && addresses[index + 1] <= high)
		index++;
	*last = (uint32_t)((addresses[index] - range->start) / A64_SIZE);
	return true;
}

static bool is_beyond(int64_t place, int64_t other, enum heading heading)
{
	return COMPARE(place, other) == (int)heading;
}

/* The last place from @place on that no gap parts from it. */
static int64_t reach_of(const struct spot_track *track, int64_t place, enum heading heading)
{
	const unsigned index = track_gap_after(track, place);

	if (heading == BACKWARD)
		return index ? track_gap_at(track, index - 1)->place : 0;
	return index < track->gaps->len ? track_gap_at(track, index)->place - 1 : LAST_PLACE;
}

static void tell_gaps(struct debuggee *debuggee, const struct spot_track *track, int64_t place,
		      int64_t other)
{
	const unsigned first = track_gap_after(track, MIN(place, other));
	const unsigned count = track_gap_after(track, MAX(place, other)) - first;

	for (unsigned i = 0; i < MIN(count, MAX_TOLD_GAPS); i++)
		g_ptr_array_add(debuggee->remarks,
				gap_describe(&track_gap_at(track, first + i)->gap));
	if (count > MAX_TOLD_GAPS)
		debuggee_remark(debuggee, "... and %u more gaps", count - MAX_TOLD_GAPS);
}

static bool was_overwritten(struct session *session, int64_t stream)
{
	g_autoptr(sqlite3_stmt) row =
		session_query(session, "SELECT 1 FROM gaps WHERE stream = ? AND reason = ?", "ls",
			      stream, gap_reason_name(GAP_OVERWRITTEN));

	return session_next(session, row);
}

/* @thread stands at the last spot before a gap or the end. */
static struct halt halt_at_edge(struct debuggee *debuggee, struct debuggee_thread *thread,
				enum heading heading)
{
	const int64_t place = thread->spot.place;
	struct spot next;

	if (track_nearest(thread->track, place + heading, heading, &next)) {
		tell_gaps(debuggee, thread->track, place, next.place);
		debuggee_remark(debuggee, "Stopped at the gap. Go %s again to cross it.",
				heading == FORWARD ? "forwards" : "backwards");
		thread->may_cross = heading;
		return (struct halt){ HALT_GAP, thread };
	}
	tell_gaps(debuggee, thread->track, place, heading == FORWARD ? LAST_PLACE : -1);
	debuggee_remark(debuggee, "The thread's trace %s here.",
			heading == FORWARD ? "ends" : "begins");
	if (heading == BACKWARD && was_overwritten(debuggee->session, thread->spot.range.stream))
		debuggee_remark(debuggee, "On its CPU, %s.",
				gap_reason_meaning(gap_reason_name(GAP_OVERWRITTEN)));
	return (struct halt){ HALT_END, thread };
}

/* Returns false if gdb lacks the code there, and so has yet to see the spot. */
static bool arrive(struct debuggee *debuggee, struct debuggee_thread *thread,
		   const struct spot *spot, enum heading heading)
{
	const bool lacked = code_map_take(debuggee->code, &spot->range);

	thread->spot = *spot;
	thread->may_cross = NO_HEADING;
	thread->unreported = lacked ? heading : NO_HEADING;
	return !lacked;
}

static struct halt step(struct debuggee *debuggee, struct debuggee_thread *thread,
			enum heading heading)
{
	const int64_t place = thread->spot.place;
	struct spot next;

	if (!track_nearest(thread->track, place + heading, heading, &next) ||
	    (thread->may_cross != heading &&
	     is_beyond(next.place, reach_of(thread->track, place, heading), heading)))
		return halt_at_edge(debuggee, thread, heading);
	return (struct halt){ arrive(debuggee, thread, &next, heading) ? HALT_STEP : HALT_NEW_CODE,
			      thread };
}

static int64_t first_to_search(const struct debuggee_thread *thread, enum heading heading)
{
	return thread->spot.place + (thread->unreported == heading ? 0 : heading);
}

/* To get out of a call backwards, gdb runs to a breakpoint at its function's entry, which in a
 * recursion is first that of an inner call. So take that breakpoint out, and return the place where
 * the call itself began, or -1.
 */
static int64_t aim_at_entry(const struct motion *motion, GArray *addresses)
{
	struct debuggee_thread *thread = motion->thread;
	const uint64_t key = callers_innermost(thread->callers, &thread->spot);
	uint64_t address;
	int64_t place;

	if (!callers_entry(thread->callers, key, &address, &place) ||
	    !addresses_hold(addresses, address) || addresses_hold(motion->users, address) ||
	    place > first_to_search(thread, BACKWARD))
		return -1;
	g_array_remove_index(addresses, address_index(addresses, address));
	return place;
}

/* Where @motion's own thread would stop. Returns false if that is at a gap or the end. */
static bool find_own_stop(struct debuggee *debuggee, const struct motion *motion,
			  struct spot *ret_spot)
{
	struct debuggee_thread *thread = motion->thread;
	const enum heading heading = motion->heading;
	g_autoptr(GArray) addresses = g_array_copy((GArray *)motion->breakpoints);
	const int64_t entry = heading == BACKWARD ? aim_at_entry(motion, addresses) : -1;
	struct run_target target = { addresses, debuggee->code };
	struct spot_search search = { heading, first_to_search(thread, heading), .test = is_target,
				      .context = &target, .outliner = debuggee->outliner };
	struct spot start = thread->spot;

	if (thread->may_cross == heading)
		track_nearest(thread->track, start.place + heading, heading, &start);
	search.to = reach_of(thread->track, start.place, heading);
	if (heading == BACKWARD)
		search.to = MAX(search.to, entry);
	if (track_find(thread->track, search, ret_spot))
		return true;
	if (!track_nearest(thread->track, search.to, -heading, ret_spot))
		*ret_spot = start;
	return ret_spot->place == entry;
}

static bool comes_sooner(const struct debuggee_thread *thread, const struct spot *spot,
			 const struct debuggee_thread *other, const struct spot *other_spot,
			 enum heading heading)
{
	return (COMPARE(other_spot->range.time_ns, spot->range.time_ns)
			?: COMPARE(other->rank, thread->rank)) == (int)heading;
}

/* Returns the thread that stops first, and replaces @stop if that is another than @motion's. */
static struct debuggee_thread *find_first_stop(struct debuggee *debuggee,
					       const struct motion *motion, struct spot *stop)
{
	g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
	struct run_target target = { addresses, debuggee->code };
	struct debuggee_thread *first = motion->thread;

	for (unsigned i = 0; i < motion->users->len; i++)
		if (addresses_hold(motion->breakpoints, g_array_index(motion->users, uint64_t, i)))
			g_array_append_val(addresses, g_array_index(motion->users, uint64_t, i));
	for (unsigned i = 0; addresses->len && i < debuggee->threads->len; i++) {
		struct debuggee_thread *thread = debuggee->threads->pdata[i];
		struct spot_search search = { motion->heading,
					      .to = motion->heading == FORWARD ? LAST_PLACE : 0,
					      .test = is_target,
					      .context = &target,
					      .outliner = debuggee->outliner,
					      .is_bounded = true,
					      .bound_ns = stop->range.time_ns };
		struct spot spot;

		if (thread == motion->thread || !debuggee_is_timed(thread))
			continue;
		debuggee_spot(debuggee, thread);
		search.from = first_to_search(thread, motion->heading);
		if (track_find(thread->track, search, &spot) && spot.range.time_ns != NO_TIME &&
		    comes_sooner(thread, &spot, first, stop, motion->heading)) {
			first = thread;
			*stop = spot;
		}
	}
	return first;
}

static struct halt run(struct debuggee *debuggee, const struct motion *motion)
{
	struct debuggee_thread *thread = motion->thread;
	struct spot stop;
	const bool is_at_target = find_own_stop(debuggee, motion, &stop);
	bool has_code;

	if (!motion->is_alone && stop.range.time_ns != NO_TIME)
		thread = find_first_stop(debuggee, motion, &stop);
	has_code = arrive(debuggee, thread, &stop, motion->heading);
	if (!motion->is_alone)
		debuggee_follow(debuggee, thread);
	if (!has_code)
		return (struct halt){ HALT_NEW_CODE, motion->thread };
	if (is_at_target || thread != motion->thread)
		return (struct halt){ HALT_BREAKPOINT, thread };
	return halt_at_edge(debuggee, thread, motion->heading);
}

struct halt motion_make(struct debuggee *debuggee, const struct motion *motion)
{
	if (!debuggee_spot(debuggee, motion->thread)) {
		debuggee_remark(debuggee, "This thread has no trace, so it cannot be moved.");
		return (struct halt){ HALT_GAP, motion->thread };
	}
	return motion->is_step ? step(debuggee, motion->thread, motion->heading)
			       : run(debuggee, motion);
}
