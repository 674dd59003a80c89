#include "daemon/worker/gdb/track.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"

/* Instructions on each side of one that is asked for. */
#define WINDOW_REACH 2048
#define SVC_MASK 0xffe0001f
#define SVC 0xd4000001

struct track_slice {
	uint64_t from, until;
	int64_t from_ns, until_ns;
	struct slice_outline outline; /* without ranges */
};

struct slice_scan {
	const struct spot_track *track;
	const struct spot_search *search;
	uint64_t from, until;
	bool has_found;
	struct spot found;
};

static struct spot spot_in(const struct replay_range *range, uint32_t index)
{
	return (struct spot){ place_of_instruction(range->start_instruction + index),
			      range->start + (uint64_t)index * A64_SIZE, *range };
}

static bool check_a64(const struct spot_track *track, const struct spot *spot)
{
	return spot->range.a64 ||
	       fail(session_error(track->session),
		    "the thread runs 32-bit code, which gdb cannot be shown; `insns` lists it");
}

static bool keep_range(void *window, const struct replay_range *range)
{
	g_array_append_vals(window, range, 1);
	return true;
}

static int compare_with_range(const void *key, const void *element)
{
	const uint64_t number = *(const uint64_t *)key;
	const struct replay_range *range = element;

	if (number < range->start_instruction)
		return -1;
	return number - range->start_instruction >= range->instructions;
}

static const struct replay_range *in_window(const struct spot_track *track, uint64_t number)
{
	return track->window->len ? bsearch(&number, track->window->data, track->window->len,
					    sizeof(struct replay_range), compare_with_range)
				  : NULL;
}

static const struct track_slice *slice_at(const struct spot_track *track, unsigned index)
{
	return &g_array_index(track->slices, struct track_slice, index);
}

/* The index of the first slice that ends after instruction @number. */
static unsigned slice_of(const struct spot_track *track, uint64_t number)
{
	unsigned low = 0, high = track->slices->len;

	while (low < high) {
		const unsigned middle = low + (high - low) / 2;

		if (slice_at(track, middle)->until <= number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool track_instruction(struct spot_track *track, uint64_t number, struct spot *ret_spot)
{
	const struct replay_range *range = in_window(track, number);
	const unsigned index = slice_of(track, number);

	if (!range && index < track->slices->len) {
		const struct track_slice *slice = slice_at(track, index);

		g_array_set_size(track->window, 0);
		replay_thread(track->replay, track->thread->id,
			      MAX(slice->from, number - MIN(number, WINDOW_REACH)),
			      MIN(slice->until, number + WINDOW_REACH), keep_range, track->window,
			      session_error(track->session));
		range = in_window(track, number);
	}
	if (range)
		*ret_spot = spot_in(range, (uint32_t)(number - range->start_instruction));
	return range;
}

static bool is_wanted(const struct slice_scan *scan, const struct replay_range *range,
		      uint32_t *first, uint32_t *last)
{
	const struct spot_search *search = scan->search;

	return range->instructions && (!range->kernel || scan->track->with_kernel) &&
	       (!search->test || search->test(search->context, range, first, last));
}

/* Trace is only decoded forwards, so a search backwards keeps the last that it finds. */
static bool scan_range(void *context, const struct replay_range *range)
{
	struct slice_scan *scan = context;
	const struct spot_search *search = scan->search;
	const uint64_t start = range->start_instruction;
	uint32_t first = (uint32_t)(MAX(start, scan->from) - start);
	uint32_t last = (uint32_t)(MIN(start + range->instructions, scan->until) - start - 1);

	if (!is_wanted(scan, range, &first, &last))
		return true;
	scan->has_found = true;
	scan->found = spot_in(range, search->heading == FORWARD ? first : last);
	return search->heading == BACKWARD;
}

static bool is_out_of_bounds(const struct spot_search *search, const struct track_slice *slice)
{
	const int64_t nearest = search->heading == FORWARD ? slice->from_ns : slice->until_ns;

	return search->is_bounded && nearest != NO_TIME &&
	       COMPARE(nearest, search->bound_ns) == (int)search->heading;
}

static bool may_hold_wanted(const struct slice_scan *scan, const GArray *outline)
{
	for (unsigned i = 0; i < outline->len; i++) {
		const struct replay_range *range = &g_array_index(outline, struct replay_range, i);
		uint32_t first = 0, last = range->instructions - 1;

		if (is_wanted(scan, range, &first, &last))
			return true;
	}
	return false;
}

/* How many of the @count slices from @index on surely hold nothing that is wanted. */
static unsigned count_barren(const struct slice_scan *scan, unsigned index, unsigned count)
{
	g_autofree struct slice_outline *outlines = g_new(struct slice_outline, count);
	g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	unsigned barren = 0;

	for (unsigned i = 0; i < count; i++, index += (unsigned)scan->search->heading) {
		outlines[i] = slice_at(scan->track, index)->outline;
		outlines[i].ranges = g_array_new(false, false, sizeof(struct replay_range));
		g_ptr_array_add(owned, outlines[i].ranges);
	}
	if (outliner_run(scan->search->outliner, outlines, count,
			 session_error(scan->track->session)))
		while (barren < count && !may_hold_wanted(scan, outlines[barren].ranges))
			barren++;
	return barren;
}

/* What is wanted is often near, so the slices are outlined in batches that grow. */
static bool find_completed(struct spot_track *track, const struct spot_search *search, int64_t low,
			   int64_t high, struct spot *ret_spot)
{
	const uint64_t from = (uint64_t)low / 2;
	const uint64_t until = MIN((uint64_t)(high + 1) / 2, track->thread->instructions);
	const unsigned first = slice_of(track, from), last = slice_of(track, until - 1);
	struct slice_scan scan = { .track = track, .search = search };

	if (from >= until || last >= track->slices->len)
		return false;
	for (unsigned passed = 0; passed <= last - first && !scan.has_found;) {
		const unsigned index = search->heading == FORWARD ? first + passed : last - passed;
		const unsigned batch = search->outliner
					       ? MIN(MIN(passed, last - first + 1 - passed),
						     outliner_batch(search->outliner))
					       : 0;
		const struct track_slice *slice = slice_at(track, index);
		unsigned barren;

		if (is_out_of_bounds(search, slice))
			return false;
		barren = batch ? count_barren(&scan, index, batch) : 0;
		passed += barren;
		if (batch && barren == batch)
			continue;
		slice += (int)barren * search->heading;
		scan.from = MAX(from, slice->from);
		scan.until = MIN(until, slice->until);
		if (!replay_thread(track->replay, track->thread->id, scan.from, scan.until,
				   scan_range, &scan, session_error(track->session)))
			return false;
		passed++;
	}
	if (scan.has_found)
		*ret_spot = scan.found;
	return scan.has_found;
}

bool track_find(struct spot_track *track, struct spot_search search, struct spot *ret_spot)
{
	const bool is_forward = search.heading == FORWARD;
	int64_t low = MAX(is_forward ? search.from : search.to, 0);
	int64_t high = is_forward ? search.to : search.from;
	const struct spot *unfinished = NULL;

	for (unsigned i = 0; i < track->unfinished->len; i++) {
		const struct spot *spot = &g_array_index(track->unfinished, struct spot, i);
		uint32_t first = 0, last = 0;

		if (spot->place < low || spot->place > high ||
		    (search.test && !search.test(search.context, &spot->range, &first, &last)))
			continue;
		unfinished = spot;
		*(is_forward ? &high : &low) = spot->place;
	}
	if (low <= high && find_completed(track, &search, low, high, ret_spot))
		return check_a64(track, ret_spot);
	if (unfinished)
		*ret_spot = *unfinished;
	return unfinished;
}

bool track_nearest(struct spot_track *track, int64_t from, enum heading heading,
		   struct spot *ret_spot)
{
	/* Stepping is common, and the window mostly has the answer. */
	const int64_t near = from % 2 ? from : from + heading;
	struct spot spot;
	bool is_near = near >= 0 && track_instruction(track, (uint64_t)near / 2, &spot) &&
		       spot.range.a64 && (track->with_kernel || !spot.range.kernel);

	for (unsigned i = 0; i < track->unfinished->len; i++)
		is_near &= g_array_index(track->unfinished, struct spot, i).place != from;
	if (is_near)
		*ret_spot = spot;
	return is_near ||
	       track_find(track,
			  (struct spot_search){ .heading = heading,
						.from = from,
						.to = heading == FORWARD ? LAST_PLACE : 0 },
			  ret_spot);
}

static bool begins_after(void *ns, const struct replay_range *range, UNUSED uint32_t *first,
			 UNUSED uint32_t *last)
{
	return range->time_ns >= *(const int64_t *)ns;
}

bool track_at_time(struct spot_track *track, int64_t ns, struct spot *ret_spot)
{
	for (unsigned i = 0; i < track->slices->len; i++) {
		const struct track_slice *slice = slice_at(track, i);

		if (slice->until_ns >= ns)
			return track_find(track,
					  (struct spot_search){ FORWARD, (int64_t)(2 * slice->from),
								LAST_PLACE, begins_after,
								.context = &ns },
					  ret_spot);
	}
	return false;
}

unsigned track_gap_after(const struct spot_track *track, int64_t place)
{
	unsigned low = 0, high = track->gaps->len;

	while (low < high) {
		const unsigned middle = low + (high - low) / 2;

		if (track_gap_at(track, middle)->place <= place)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool spot_is_syscall(const struct spot *spot)
{
	const struct replay_range *range = &spot->range;
	const uint64_t offset = range->offset + (spot->pc - range->start);
	uint32_t word;

	if (!range->image || offset + A64_SIZE > range->image->size)
		return false;
	memcpy(&word, range->image->bytes + offset, sizeof(word));
	return (word & SVC_MASK) == SVC;
}

static void read_slices(struct spot_track *track)
{
	g_autoptr(sqlite3_stmt) rows = session_query(
		track->session,
		"SELECT from_instruction, from_instruction + instructions, from_ns, until_ns, stream, piece, skipped,"
		" instructions"
		" FROM slices WHERE thread_id = ? AND instructions > 0 ORDER BY from_instruction",
		"l", track->thread->id);

	while (session_next(track->session, rows)) {
		const struct track_slice slice = {
			(uint64_t)sql_int64(rows, 0, 0),
			(uint64_t)sql_int64(rows, 1, 0),
			sql_int64(rows, 2, NO_TIME),
			sql_int64(rows, 3, NO_TIME),
			{ sql_int64(rows, 4, 0), (uint64_t)sql_int64(rows, 5, 0),
			  (uint64_t)sql_int64(rows, 6, 0),
			  .instructions = (uint64_t)sql_int64(rows, 7, 0) },
		};

		g_array_append_val(track->slices, slice);
	}
}

/* It has the time and the CPU of the spot @before it. */
static void add_unfinished(struct spot_track *track, struct replay_range range,
			   const struct spot *before)
{
	struct spot spot = { (int64_t)(2 * range.start_instruction), range.start, range };

	spot.range.time_ns = before->range.time_ns;
	spot.range.cpu = before->range.cpu;
	g_array_append_val(track->unfinished, spot);
}

/* The trace does not say where its last branch went, unless the code does. */
static void add_successor(struct spot_track *track, const struct spot *last)
{
	const struct replay_range *range = &last->range;
	const bool branches = range->taken && range->ending > ENDING_BARRIER;
	struct replay_range next = {
		.start = branches ? range->target : range->end,
		.instructions = 1,
		.a64 = true,
		.start_instruction = spot_instruction(last) + 1,
	};

	next.offset = range->offset + (next.start - range->start);
	next.image = next.offset < range->image->size && !branches ? range->image : NULL;
	if (next.start)
		add_unfinished(track, next, last);
}

/* Code that is missing in the kernel hides nothing of a program's own. */
static bool hides_spots(const struct spot_track *track, const struct gap *gap)
{
	return track->with_kernel || !gap->has_address || (int64_t)gap->address >= 0 ||
	       strcmp(gap->reason, gap_reason_name(GAP_MISMATCH)) == 0;
}

/* A fault in unknown code came after the gap for that code, unless it is that gap's very cause. */
static void read_gaps(struct spot_track *track, const struct replay_range *fault)
{
	AUTO_GAPS struct gap_reader reader =
		gap_reader_open(track->session, track->thread, 0, UINT64_MAX);
	bool is_before_fault = fault && !fault->image;

	for (; reader.has_gap; gap_reader_next(&reader)) {
		struct track_gap gap = { place_of_instruction(reader.gap.at_instruction),
					 reader.gap };

		if (is_before_fault && gap.gap.at_instruction == fault->start_instruction) {
			is_before_fault = gap.gap.has_address && gap.gap.address != fault->start;
			gap.place -= is_before_fault;
		}
		if (hides_spots(track, &gap.gap))
			g_array_append_val(track->gaps, gap);
	}
}

struct spot_track *track_open(struct session *session, struct replay *replay,
			      const struct session_thread *thread, bool with_kernel)
{
	struct spot_track *track = g_new(struct spot_track, 1);
	struct replay_fault fault;
	struct spot last, before_fault;

	*track = (struct spot_track){
		session,
		replay,
		thread,
		with_kernel,
		.gaps = g_array_new(false, false, sizeof(struct track_gap)),
		.fault_place = -1,
		.slices = g_array_new(false, false, sizeof(struct track_slice)),
		.unfinished = g_array_new(false, false, sizeof(struct spot)),
		.window = g_array_new(false, false, sizeof(struct replay_range)),
	};
	read_slices(track);
	if (!track_nearest(track, LAST_PLACE, BACKWARD, &last)) {
		track_free(track);
		return NULL;
	}
	if (replay_find_fault(replay, session, thread->id, &fault) &&
	    track_nearest(track, (int64_t)(2 * fault.range.start_instruction), BACKWARD,
			  &before_fault)) {
		track->fault = fault.cause;
		track->fault_place = (int64_t)(2 * fault.range.start_instruction);
		add_unfinished(track, fault.range, &before_fault);
	}
	if (track->fault_place < last.place)
		add_successor(track, &last);
	read_gaps(track, track->fault ? &fault.range : NULL);
	return track;
}

void track_free(struct spot_track *track)
{
	if (!track)
		return;
	g_array_unref(track->gaps);
	g_array_unref(track->slices);
	g_array_unref(track->unfinished);
	g_array_unref(track->window);
	g_free(track);
}
