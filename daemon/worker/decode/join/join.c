#include "daemon/worker/decode/join/join.h"

#include "daemon/worker/decode/follow/estimate.h"
#include "daemon/worker/decode/join/bad_times.h"
#include "daemon/worker/decode/join/coverage.h"
#include "daemon/worker/decode/join/scheduler.h"
#include "daemon/worker/decode/join/transfer.h"
#include "daemon/worker/decode/join/wrap.h"
#include "daemon/worker/decode/switches.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"

/* The join is one thread, and more than these cannot keep it busier. */
#define MAX_THREADS 8
#define MAX_HELD_PIECES 3 /* of a stream */
/* No thread runs on another CPU and comes back in less. */
#define SHORTEST_ABSENCE_NS 1000
#define PROGRESS_AFTER_US 500000
#define PROGRESS_EVERY_US 100000

/* A stream on its way through the join. */
struct stream_lane {
	struct stream_totals totals;   /* first, since it is handed on as such */
	GQueue pieces;		       /* struct fed_piece; it is in the first */
	size_t next;		       /* event */
	int64_t order;		       /* of that event */
	struct traced_thread *running; /* at the end of the piece before */
	unsigned put_off;	       /* how many pieces after those were taken, and not kept */
	struct traced_thread *last_joined;
	uint64_t losses;
	enum gap_reason last_loss;
	struct bad_times bad_times;
};

struct join {
	const struct raw_input *source;
	struct joined *joined;
	struct feeder *feeder;
	struct coverage *coverage;
	GHashTable *threads;
	GHashTable *lost_by_tid; /* enum gap_reason, in per-thread recordings */
	GSequence *lanes;	 /* those that have events, earliest first */
	GError *error;
	int64_t progress_due_us;
	bool showed_progress;
};

static unsigned hash_thread(const void *key)
{
	return (unsigned)((const struct traced_thread *)key)->tid +
	       g_direct_hash(((const struct traced_thread *)key)->home);
}

static int threads_equal(const void *a, const void *b)
{
	const struct traced_thread *x = a, *y = b;

	return x->tid == y->tid && x->known == y->known && x->home == y->home;
}

static struct traced_thread *find_thread(struct join *join, const struct stream *stream,
					 const struct flow_event *slice)
{
	struct traced_thread wanted, *thread;

	wanted.tid = (int)slice->tid;
	wanted.known = slice->thread;
	wanted.home = wanted.tid <= 0 ? stream : NULL;
	thread = g_hash_table_lookup(join->threads, &wanted);
	if (!thread) {
		thread = traced_thread_new(&join->joined->world, wanted.tid, wanted.known,
					   wanted.home);
		g_hash_table_add(join->threads, thread);
		g_ptr_array_add(join->joined->threads, thread);
	}
	return thread;
}

static struct stream_lane *lane_of(const struct join *join, const struct stream *stream)
{
	return g_hash_table_lookup(join->joined->totals, stream);
}

static const struct fed_piece *lane_piece(const struct stream_lane *lane)
{
	return lane->pieces.head->data;
}

/* The stream lost trace. A per-thread recording lost it for its thread, wherever that runs next. */
static void note_loss(struct join *join, struct stream_lane *lane, const struct piece *piece,
		      enum gap_reason reason)
{
	if (lane->running)
		lane->running->lost = reason;
	lane->running = NULL;
	lane->losses++;
	lane->last_loss = reason;
	if (piece->run->raw.tid >= 0)
		g_hash_table_insert(join->lost_by_tid, GINT_TO_POINTER(piece->run->raw.tid),
				    GINT_TO_POINTER(reason));
}

static void add_stream_gap(struct join *join, const struct stream *stream, int64_t from,
			   int64_t until, enum gap_reason reason)
{
	const struct open_gap gap = {
		.stream = stream->id, .from_ns = from, .until_ns = until, .reason = reason
	};

	g_array_append_val(join->joined->stream_gaps, gap);
}

static enum gap_reason take_thread_loss(struct join *join, struct traced_thread *thread)
{
	enum gap_reason reason = GPOINTER_TO_INT(
		g_hash_table_lookup(join->lost_by_tid, GINT_TO_POINTER(thread->tid)));

	if (reason)
		g_hash_table_remove(join->lost_by_tid, GINT_TO_POINTER(thread->tid));
	reason = thread->lost ?: reason;
	thread->lost = GAP_NONE;
	return reason;
}

static bool is_unordered(const struct stream_lane *lane, const struct flow_event *slice)
{
	return slice->unordered ||
	       bad_times_hide_order(&lane->bad_times,
				    slice->time == NO_TIME ? lane->order : slice->time);
}

/* What may be missing between the thread's last slice and one that starts with @slice in @piece. */
static enum gap_reason find_loss(const struct join *join, const struct traced_thread *thread,
				 const struct piece *piece, const struct flow_event *slice)
{
	const struct stream *stream = piece->stream, *before = thread->piece->stream;
	const struct stream_lane *lane = lane_of(join, stream);
	bool lost_here = stream == before && lane->losses != thread->losses_seen;

	if (piece->run->raw.tid >= 0)
		return GAP_NONE;
	if (thread->home)
		return lost_here ? lane->last_loss : GAP_NONE;
	if (is_unordered(lane, slice) || thread->was_unordered)
		return GAP_UNSEEN;
	if (slice->time != NO_TIME && thread->stack.timed)
		return coverage_check(join->coverage, thread->tid, thread->stack.now.ns,
				      slice->time);
	if (lost_here)
		return lane->last_loss;
	return stream != before || estimate_thread_roams(join->source, thread->tid) ? GAP_UNSEEN
										    : GAP_NONE;
}

/* Time passes in which the thread is not traced. It is on a CPU only if switch records say so. */
static void wait_until(const struct join *join, struct traced_thread *thread, int64_t time)
{
	struct stack *stack = &thread->stack;

	if (time <= stack->now.ns)
		return;
	if (stack->now.ns != NO_TIME && stream_has_real_times(thread->piece->stream)) {
		int64_t on_cpu = switches_time_on(join->source->switches, thread->tid, -1,
						  stack->now.ns, time);

		stack_advance(stack, 0, stack->now.ns + MIN(on_cpu, time - stack->now.ns));
	}
	stack->now.ns = time;
}

static void bridge(struct join *join, struct stream_lane *lane, struct traced_thread *thread,
		   const struct flow_event *slice)
{
	const struct piece *piece = lane_piece(lane)->piece;
	bool goes_straight_on =
		lane->running == thread && piece->continued && !slice->after_trace_on;
	enum gap_reason reason = take_thread_loss(join, thread);

	if (thread->piece && !goes_straight_on) {
		reason = reason ?: find_loss(join, thread, piece, slice);
		if (reason && !(thread->gap_is_open && !thread->stack.depth))
			traced_thread_lose_track(thread, reason, SCOPE_THREAD, 0, NULL);
		wait_until(join, thread, slice->time);
	}
	thread->piece = piece;
	thread->after_trace_on = slice->after_trace_on;
	thread->was_unordered = is_unordered(lane, slice);
	thread->stack.cpu = piece->stream->unit.cpu;
	thread->stack.timed = slice->time != NO_TIME;
	stack_advance(&thread->stack, 0, slice->time);
	if (thread->first_ns == NO_TIME)
		thread->first_ns = slice->time;
}

/* A piece that is cut at a restart leaves the Trace On to the piece before. */
static bool trace_starts_at(const struct stream_lane *lane, const struct flow_event *slice)
{
	const struct fed_piece *fed = lane_piece(lane);

	return slice->after_trace_on ||
	       (slice == fed->events.items && fed->piece->continued && !lane->running);
}

static bool trace_stops_at(const struct fed_piece *fed, const struct flow_event *end)
{
	if (end + 1 == fed->events.items + fed->events.count)
		return !end->still_running || !fed->piece->continues;
	return end[1].kind == EVENT_SLICE && end[1].after_trace_on;
}

/* If @slice is only the scheduler, handing the CPU to or from a thread that is not traced, return
 * its end. */
static const struct flow_event *skip_handover(const struct join *join,
					      const struct stream_lane *lane,
					      const struct flow_event *slice)
{
	const struct fed_piece *fed = lane_piece(lane);
	const struct flow_event *end;

	if (trace_starts_at(lane, slice))
		return scheduler_skip_prelude(slice);
	end = join->source->scope && slice != fed->events.items ? scheduler_find_early_end(slice)
								: NULL;
	return end && trace_stops_at(fed, end) ? end : NULL;
}

static const struct flow_event *join_slice(struct join *join, struct stream_lane *lane,
					   const struct flow_event *slice)
{
	const struct fed_piece *fed = lane_piece(lane);
	/* An excerpt's trace stops where the thread id changes, which hides nothing of the thread.
	 */
	const bool has_handovers =
		fed->piece->run->raw.tid < 0 && (!join->source->is_excerpt || join->source->scope);
	const struct flow_event *end = has_handovers ? skip_handover(join, lane, slice) : NULL;
	struct traced_thread *thread;

	if (end) {
		lane->running = NULL;
		return end;
	}
	thread = find_thread(join, fed->piece->stream, slice);
	bridge(join, lane, thread, slice);
	end = transfer_slice(thread, slice);
	if (has_handovers && trace_stops_at(fed, end))
		scheduler_park(thread);
	traced_thread_add_slice(thread, slice->instruction, end->instruction - slice->instruction,
				slice->time);
	thread->losses_seen = lane->losses;
	lane->last_joined = thread;
	lane->running = end->still_running ? thread : NULL;
	return end;
}

static void join_hole(struct join *join, struct stream_lane *lane, const struct flow_event *hole)
{
	const struct fed_piece *fed = lane_piece(lane);
	const struct piece *next = stream_piece(fed->piece->stream, fed->piece->number + 1);
	int64_t from = hole->time, until = next ? next->first_ns : NO_TIME;

	if (hole + 1 < fed->events.items + fed->events.count)
		until = hole[1].time;
	if (!hole->instruction && !hole->slice_has_gap)
		from = lane->totals.last_ns;
	note_loss(join, lane, fed->piece, hole->reason);
	coverage_add_loss(join->coverage, fed->piece->stream, from,
			  until == NO_TIME ? TIME_MAX : until, hole->reason);
	if (!hole->slice_has_gap)
		add_stream_gap(join, fed->piece->stream, from, until, hole->reason);
}

static void enter_piece(struct join *join, struct stream_lane *lane)
{
	const struct piece *piece = lane_piece(lane)->piece;

	lane->next = 0;
	lane->order = MAX(lane->order, piece->order);
	bad_times_enter(&lane->bad_times, join->source, lane_piece(lane), join->coverage);
	if (piece->loss == GAP_NONE)
		return;
	note_loss(join, lane, piece, piece->loss);
	if (piece_follows_clean_stop(piece))
		add_stream_gap(join, piece->stream, piece[-1].run->raw.until_ns,
			       piece->run->raw.from_ns, piece->loss);
	else
		add_stream_gap(join, piece->stream, lane->totals.last_ns, piece->first_ns,
			       piece->loss);
}

static void leave_piece(struct join *join, struct stream_lane *lane)
{
	struct fed_piece *fed = g_queue_pop_head(&lane->pieces);
	const struct stream *stream = fed->piece->stream;
	struct stream_totals *totals = &lane->totals;

	totals->ranges += fed->events.ranges;
	totals->instructions += fed->events.instructions;
	totals->exceptions += fed->events.exceptions;
	totals->last_ns = MAX(totals->last_ns, fed->events.last_ns);
	if (totals->first_ns == NO_TIME)
		totals->first_ns = fed->events.first_ns;
	bad_times_leave(&lane->bad_times, fed, join->joined->stream_gaps);
	coverage_pass_piece(join->coverage, fed->piece, totals->last_ns,
			    fed->events.ends_in_kernel);
	if (stream->unreported_loss == GAP_TRUNCATED &&
	    !stream_piece(stream, fed->piece->number + 1)) {
		note_loss(join, lane, fed->piece, GAP_TRUNCATED);
		add_stream_gap(join, stream, totals->last_ns, NO_TIME, GAP_TRUNCATED);
	}
	feeder_release(fed);
}

static int compare_lanes(const void *a, const void *b, UNUSED void *context)
{
	const struct stream_lane *x = a, *y = b;

	return COMPARE(x->order, y->order)
		       ?: piece_compare_place(lane_piece(x)->piece, lane_piece(y)->piece);
}

/* Move on to the lane's next event, and queue the lane by its time. */
static void queue_lane(struct join *join, struct stream_lane *lane)
{
	while (lane->next == lane_piece(lane)->events.count) {
		const struct piece *piece = lane_piece(lane)->piece;
		struct fed_piece *again;

		leave_piece(join, lane);
		if (!lane->pieces.length && lane->put_off &&
		    (again = feeder_take_again(join->feeder, piece + 1, &join->error))) {
			lane->put_off--;
			g_queue_push_tail(&lane->pieces, again);
		}
		if (!lane->pieces.length)
			return;
		enter_piece(join, lane);
	}
	lane->order = MAX(lane->order, lane_piece(lane)->events.items[lane->next].time);
	g_sequence_insert_sorted(join->lanes, lane, compare_lanes, NULL);
}

/* Does the thread of the slice that ended at @end go on in the next, without having left the CPU?
 * No other stream can then have anything to come between them.
 */
static bool stays_on_cpu(const struct join *join, const struct fed_piece *fed,
			 const struct flow_event *slice, const struct flow_event *end)
{
	const struct stream *stream = fed->piece->stream;
	const struct flow_event *next = end + 1;
	int64_t pause;

	if (next == fed->events.items + fed->events.count || next->kind != EVENT_SLICE ||
	    next->tid != slice->tid || stream->time_source != TIME_COUNTER || end->time == NO_TIME)
		return false;
	pause = time_between(end->time, next->time);
	return pause < SHORTEST_ABSENCE_NS ||
	       pause == switches_time_on(join->source->switches, (int)slice->tid, stream->unit.cpu,
					 end->time, next->time);
}

/* The more of a piece is joined at once, the fewer pieces wait in memory. */
static const struct flow_event *join_turn(struct join *join, struct stream_lane *lane,
					  const struct flow_event *slice)
{
	for (;;) {
		const struct flow_event *end = join_slice(join, lane, slice);

		if (!stays_on_cpu(join, lane_piece(lane), slice, end))
			return end;
		slice = end + 1;
	}
}

static void step_lane(struct join *join, struct stream_lane *lane)
{
	const struct flow_event *events = lane_piece(lane)->events.items,
				*event = events + lane->next;

	if (event->kind == EVENT_HOLE)
		join_hole(join, lane, event);
	else
		event = join_turn(join, lane, event);
	if (lane->last_joined)
		rows_rest(&lane->last_joined->stack.rows);
	lane->next = (size_t)(event - events) + 1;
	queue_lane(join, lane);
}

static void relieve_memory(const struct joined *joined)
{
	for (unsigned i = 0; i < joined->threads->len; i++)
		rows_flush(&((struct traced_thread *)joined->threads->pdata[i])->stack.rows);
}

static void show_progress(struct join *join)
{
	if (g_get_monotonic_time() < join->progress_due_us)
		return;
	fprintf(stderr, "\rdecoding: %3u%%", feeder_progress(join->feeder));
	join->progress_due_us = g_get_monotonic_time() + PROGRESS_EVERY_US;
	join->showed_progress = true;
}

static void admit_piece(struct join *join)
{
	struct fed_piece *fed = feeder_take(join->feeder, &join->error);
	struct stream_lane *lane = fed ? lane_of(join, fed->piece->stream) : NULL;

	if (!lane)
		return;
	/* Where a clock has gone back, all later pieces seem due at once. */
	if (lane->pieces.length >= MAX_HELD_PIECES || lane->put_off) {
		feeder_release(fed);
		lane->put_off++;
		return;
	}
	g_queue_push_tail(&lane->pieces, fed);
	if (lane->pieces.length == 1) {
		enter_piece(join, lane);
		queue_lane(join, lane);
	}
	show_progress(join);
}

static bool starts_before(const struct piece *piece, const struct stream_lane *lane)
{
	return (COMPARE(piece->order, lane->order)
			?: piece_compare_place(piece, lane_piece(lane)->piece)) < 0;
}

static bool merge(struct join *join, GError **error)
{
	while (!join->error) {
		const struct piece *piece = feeder_peek(join->feeder);
		GSequenceIter *first = g_sequence_get_begin_iter(join->lanes);
		struct stream_lane *lane =
			g_sequence_iter_is_end(first) ? NULL : g_sequence_get(first);

		if (piece && (!lane || starts_before(piece, lane))) {
			admit_piece(join);
		} else if (lane) {
			g_sequence_remove(first);
			step_lane(join, lane);
			if (chunk_writer_is_crowded(join->joined->world.writer))
				relieve_memory(join->joined);
		} else {
			return true;
		}
	}
	g_propagate_error(error, g_steal_pointer(&join->error));
	return false;
}

/* Would the trace have shown any code that the thread ran after its last, until @ns? */
static bool is_traced_until(const struct join *join, const struct traced_thread *thread, int64_t ns)
{
	const int64_t last = thread->stack.now.ns;

	return ns <= last || (ns <= coverage_end(join->coverage) &&
			      !coverage_check(join->coverage, thread->tid, last, ns));
}

/* A thread that sleeps at the freeze is still in its calls, and they last until then. */
static void finish_thread(struct join *join, struct traced_thread *thread)
{
	const int64_t end = coverage_end(join->coverage);
	struct stack *stack = &thread->stack;
	enum gap_reason reason = take_thread_loss(join, thread);

	if (thread->link.taken && !reason && stack->timed &&
	    is_traced_until(join, thread, thread->link.taken->since_ns))
		stack_link_try_at_end(&thread->link, stack, thread->piece->stream);
	if (stack->timed && stream_has_real_times(thread->piece->stream) && thread->known &&
	    thread->known->exit_ns > end && end > stack->now.ns &&
	    thread->piece->run->raw.tid < 0) {
		reason = reason ?: coverage_check(join->coverage, thread->tid, stack->now.ns, end);
		if (reason)
			traced_thread_lose_track(thread, reason, SCOPE_THREAD, 0, NULL);
		if (join->source->trigger_ns != NO_TIME)
			wait_until(join, thread, end);
	} else if (reason || (stack->timed &&
			      coverage_ran_in_pause(join->coverage, thread->tid, stack->now.ns))) {
		traced_thread_lose_track(thread, reason ?: GAP_UNSEEN, SCOPE_THREAD, 0, NULL);
	}
	traced_thread_close_gap(thread);
	traced_thread_end_segment(thread, CALL_NO_EXIT);
	wrap_release(thread);
	rows_flush(&stack->rows);
}

static void release_pieces(UNUSED void *stream, void *lane, UNUSED void *context)
{
	g_queue_clear_full(&((struct stream_lane *)lane)->pieces, (GDestroyNotify)feeder_release);
}

static struct joined *joined_new(struct session_writer *writer)
{
	const struct raw_input *source = writer->input;
	struct joined *joined = g_new0(struct joined, 1);

	/* Its threads keep the worker's name, by which the daemon leaves them out of the trace. */
	joined->pool = pool_new(NULL, CLAMP(writer->options->threads, 1, MAX_THREADS));
	joined->world = (struct stack_world){ source, chunk_writer_new(writer->db, joined->pool),
					      writer->functions };
	joined->threads = g_ptr_array_new_with_free_func((GDestroyNotify)traced_thread_free);
	joined->stream_gaps = g_array_new(false, false, sizeof(struct open_gap));
	joined->totals = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	for (unsigned i = 0; i < source->streams->len; i++) {
		struct stream_lane *lane = g_new0(struct stream_lane, 1);

		lane->order = lane->totals.first_ns = lane->totals.last_ns = NO_TIME;
		g_hash_table_insert(joined->totals, source->streams->pdata[i], lane);
	}
	return joined;
}

void joined_free(struct joined *joined)
{
	g_hash_table_unref(joined->totals);
	g_array_unref(joined->stream_gaps);
	g_ptr_array_unref(joined->threads);
	chunk_writer_free(joined->world.writer);
	pool_free(joined->pool);
	g_free(joined);
}

const struct stream_totals *joined_totals(const struct joined *joined, const struct stream *stream)
{
	return g_hash_table_lookup(joined->totals, stream);
}

struct joined *join_all(struct session_writer *writer, GError **error)
{
	const struct raw_input *source = writer->input;
	const struct decode_options *options = writer->options;
	AUTO(joined) struct joined *joined = joined_new(writer);
	g_autoptr(GHashTable) threads = g_hash_table_new(hash_thread, threads_equal);
	g_autoptr(GHashTable) lost_by_tid = g_hash_table_new(NULL, NULL);
	g_autoptr(GSequence) lanes = g_sequence_new(NULL);
	struct join join = {
		.source = source,
		.joined = joined,
		.feeder = feeder_new(source, options->engine, joined->pool),
		.coverage = coverage_new(source),
		.threads = threads,
		.lost_by_tid = lost_by_tid,
		.lanes = lanes,
		.progress_due_us =
			options->progress ? g_get_monotonic_time() + PROGRESS_AFTER_US : INT64_MAX,
	};
	bool merged = merge(&join, error);

	if (join.showed_progress)
		fputs("\r\033[K", stderr);
	for (unsigned i = 0; merged && i < joined->threads->len; i++)
		finish_thread(&join, joined->threads->pdata[i]);
	coverage_free(join.coverage);
	g_hash_table_foreach(joined->totals, release_pieces, NULL);
	feeder_free(join.feeder);
	return merged && chunk_writer_finish(joined->world.writer, error) ? g_steal_pointer(&joined)
									  : NULL;
}
