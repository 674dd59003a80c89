#include "daemon/worker/decode/join/wrap.h"

#include "daemon/worker/decode/join/goroutines.h"
#include <math.h>

#include "daemon/worker/decode/follow/estimate.h"
#include "daemon/worker/decode/join/wrap_match.h"
#include "daemon/worker/decode/switches.h"

/* On either side. The work at a wrap grows with the product of the two. */
#define MAX_FRAMES 512
/* A wrap costs up to a sync period of trace, which holds about this many instructions. */
#define UNTIMED_GAP_INSTRUCTIONS 65536
#define MIN_GAP_INSTRUCTIONS 4096
#define EXIT_FLAGS (CALL_NO_EXIT | CALL_UNWOUND)

/* Two segments that are being made one. */
struct bridging {
	struct traced_thread *thread;
	struct stack *stack;
	struct held_segment *held;
	const struct continued_call *outermost, *innermost;
	/* The revealed callers within the innermost, which were entered in the gap; and those
	 * outside the outermost, which only the later side knows.
	 */
	unsigned entered, outside;
};

static void held_segment_free(struct held_segment *held)
{
	tally_settle(&held->tally);
	g_array_unref(held->frames);
	g_array_unref(held->tallies);
	g_free(held);
}

void wrap_release(struct traced_thread *thread)
{
	g_clear_pointer(&thread->held, held_segment_free);
}

/* Coroutines have like frames, and may have changed places in the gap. */
struct held_segment *wrap_hold(const struct traced_thread *thread)
{
	const struct stack *stack = &thread->stack;
	struct held_segment *held;

	if (stack->depth > MAX_FRAMES || thread->parked || goroutine_is_on(stack))
		return NULL;
	held = g_new(struct held_segment, 1);
	*held = (struct held_segment){
		.frames = g_array_new(false, false, sizeof(struct frame)),
		.start = stack->segment_start,
		.end = stack->now,
		.timed = stack->segment_timed,
		.cpu = stack->segment_cpu,
		.last_cpu = stack->cpu,
		.first_row = stack->rows.segment_start,
		.first_gap = thread->segment_first_gap,
		.tallies = g_array_new(false, false, sizeof(struct tally_entry)),
	};
	g_array_append_vals(held->frames, stack->frames, stack->depth);
	return held;
}

/* The number that @row got when @count revealed callers were put at the segment's @start. */
static int64_t settled_row(int64_t row, int64_t start, int64_t count)
{
	return (row < 0 ? start + row : row) + count;
}

void wrap_keep(struct traced_thread *thread, struct held_segment *held)
{
	struct stack *stack = &thread->stack;
	int64_t count;

	rows_flush(&stack->rows);
	count = rows_end_segment(&stack->rows);
	rows_flush(&stack->rows);
	traced_thread_renumber(thread, held->first_row, held->first_gap, count);
	for (unsigned i = 0; i < held->frames->len; i++)
		held_frame(held, i)->row =
			settled_row(held_frame(held, i)->row, held->first_row, count);
	held->tally = stack->tally;
	stack->tally = (struct tally){ 0 };
	thread->held = held;
}

static bool may_have_execed(const struct traced_thread *thread)
{
	const struct held_segment *held = thread->held;

	return thread->known && stream_has_real_times(thread->piece->stream) &&
	       held->end.ns != NO_TIME &&
	       history_execed(thread->stack.world->source->history, thread->known, held->end.ns,
			      thread->stack.now.ns);
}

void wrap_resume(struct traced_thread *thread, struct function *function, uint32_t flags)
{
	const struct piece *piece = thread->piece;
	const enum time_source times = piece->stream->time_source;
	struct stack *stack = &thread->stack;
	struct held_segment *held = thread->held;

	held->gap_is_timed = stack->timed && held->end.ns != NO_TIME;
	held->gap_instructions = held->gap_is_timed && times != TIME_ESTIMATED
					 ? MIN_GAP_INSTRUCTIONS
					 : UNTIMED_GAP_INSTRUCTIONS;
	/* Without times, nothing bounds what it did on another CPU. */
	if (may_have_execed(thread) || (!held->gap_is_timed && piece->run->raw.tid < 0 &&
					estimate_thread_roams(stack->world->source, thread->tid)))
		wrap_release(thread);
	stack_begin_revealed(stack, function, flags);
}

void wrap_note_return(struct traced_thread *thread)
{
	struct held_segment *held = thread->held;

	if (thread->stack.callers->len >= MAX_FRAMES) {
		wrap_release(thread);
		return;
	}
	for (unsigned i = 0; i < held->frames->len; i++) {
		const struct tally_entry entry =
			tally_of(&thread->stack.tally, held_frame(held, i)->function);

		g_array_append_val(held->tallies, entry);
	}
}

/* A call can end only while its thread runs, so a sleep in the gap does not count. */
static int64_t time_run_in_gap(const struct traced_thread *thread)
{
	const struct stack *stack = &thread->stack;
	const struct stack_reading *from = &thread->held->end, *until = &stack->segment_start;
	const struct switches *switches = stack->world->source->switches;

	if (until->on_cpu_ns > from->on_cpu_ns &&
	    switches_cover(switches, thread->held->last_cpu, from->ns, until->ns) &&
	    switches_cover(switches, stack->segment_cpu, from->ns, until->ns))
		return until->on_cpu_ns - from->on_cpu_ns;
	return time_between(from->ns, until->ns);
}

/* How many instructions may have run in the gap, at the pace of the two sides. */
static double gap_length(const struct traced_thread *thread)
{
	const struct held_segment *held = thread->held;
	const struct stack *stack = &thread->stack;
	const double instructions = (double)(stack->now.instruction - held->start.instruction);
	const double ns = (double)(held->end.on_cpu_ns - held->start.on_cpu_ns) +
			  (double)(stack->now.on_cpu_ns - stack->segment_start.on_cpu_ns);

	if (!held->gap_is_timed)
		return (double)held->gap_instructions;
	if (ns <= 0)
		return INFINITY;
	return MAX((double)held->gap_instructions,
		   (double)time_run_in_gap(thread) * instructions / ns);
}

static struct call *revealed_row(const struct stack *stack, unsigned caller)
{
	return &g_array_index(stack->rows.revealed, struct call, caller);
}

/* What the later side had counted for held frame @index when its @caller was left. */
static struct tally_entry tally_at_exit(const struct bridging *bridging, unsigned index,
					unsigned caller)
{
	const struct held_segment *held = bridging->held;
	const unsigned at = caller * held->frames->len + index;

	return at < held->tallies->len
		       ? g_array_index(held->tallies, struct tally_entry, at)
		       : tally_of(&bridging->stack->tally, held_frame(held, index)->function);
}

static bool is_within_itself(const struct held_segment *held, unsigned index)
{
	for (unsigned i = 0; i < index; i++)
		if (held_frame(held, i)->function == held_frame(held, index)->function)
			return true;
	return false;
}

/* Held frame @index lasted as long as the revealed @caller did, and ended with @flags. */
static void prolong(const struct bridging *bridging, unsigned index, unsigned caller,
		    uint32_t flags)
{
	struct held_segment *held = bridging->held;
	struct frame *frame = held_frame(held, index);
	const struct stack_reading *exit = caller_exit(bridging->stack, caller);
	const struct call_ending before = frame_ending(frame, &held->end, 0);
	struct call_ending ending = frame_ending(frame, exit, flags | CALL_BRIDGED);

	frame->flags |= CALL_BRIDGED;
	rows_end_elsewhere(&bridging->stack->rows, frame->row, &ending,
			   session_time(bridging->stack->world->source, exit->ns),
			   exit->instruction);
	if (!is_within_itself(held, index)) {
		const struct tally_entry inside = tally_at_exit(bridging, index, caller);
		struct tally_entry *tally = tally_get(&held->tally, frame->function);

		tally->instructions +=
			ending.instructions - before.instructions - inside.instructions;
		tally->ns =
			time_add(tally->ns, ending.duration_ns - before.duration_ns - inside.ns);
		tally->frames[0] -= inside.frames[0];
	}
}

static void prolong_all(const struct bridging *bridging, uint32_t flags)
{
	const struct stack *stack = bridging->stack;
	struct held_segment *held = bridging->held;
	struct function *holder = held_frame(held, bridging->innermost->last)->function;

	tally_add(&held->tally, &stack->tally);
	holder->self_ns =
		time_add(holder->self_ns, stack->segment_start.on_cpu_ns - held->end.on_cpu_ns);
	for (unsigned i = 0; i < bridging->outermost->first; i++)
		prolong(bridging, i, stack->callers->len - 1, flags ?: CALL_NO_EXIT);
	for (const struct continued_call *call = bridging->outermost; call <= bridging->innermost;
	     call++) {
		const uint32_t later = revealed_row(stack, call->caller)->flags;

		held_frame(held, call->last)->flags &= later | ~(uint32_t)CALL_FROM_STACK;
		for (unsigned i = call->first; i <= call->last; i++)
			prolong(bridging, i, call->caller, later & EXIT_FLAGS);
	}
}

/* The calls that @caller made belong to the row @parent, which is at @depth. */
static void graft(const struct bridging *bridging, unsigned caller, int64_t parent, int64_t depth)
{
	struct stack *stack = bridging->stack;
	const int64_t end = caller + 1 < stack->callers->len
				    ? stack_caller(stack, caller + 1)->next_row
				    : rows_next(&stack->rows);
	const int64_t own_depth = (int64_t)bridging->innermost->last + bridging->entered - caller;

	/* The callers that were entered in the gap will lie between. */
	rows_graft(&stack->rows, stack_caller(stack, caller)->next_row, end, -1 - (int64_t)caller,
		   parent - bridging->entered, (int32_t)(own_depth - depth));
}

static void graft_all(const struct bridging *bridging)
{
	const struct held_segment *held = bridging->held;

	rows_flush(&bridging->stack->rows);
	for (const struct continued_call *call = bridging->outermost; call <= bridging->innermost;
	     call++)
		graft(bridging, call->caller, held_frame(held, call->last)->row, call->last);
	for (unsigned i = 1; i <= bridging->outside; i++)
		graft(bridging, bridging->outermost->caller + i, held->first_row - i, -(int64_t)i);
}

/* The rows of the callers that only the later side knows, outermost first. */
static struct call *outside_rows(const struct bridging *bridging)
{
	const struct stack *stack = bridging->stack;
	struct held_segment *held = bridging->held;
	struct call *calls = g_new(struct call, bridging->outside);

	for (unsigned i = bridging->outside; i-- > 0;) {
		const unsigned caller = stack->callers->len - 1 - i;
		const struct frame frame = { .function = stack_caller(stack, caller)->function,
					     .flags = revealed_row(stack, caller)->flags,
					     .entry = held->start };
		const struct call_ending earlier = frame_ending(&frame, &stack->segment_start, 0);
		const struct call_ending whole =
			frame_ending(&frame, caller_exit(stack, caller), CALL_BRIDGED);
		const struct tally_entry later = tally_of(&stack->tally, frame.function);
		struct tally_entry *tally = tally_get(&held->tally, frame.function);

		tally->instructions = earlier.instructions + later.instructions;
		tally->ns = held->start.ns == NO_TIME ? 0 : time_add(earlier.duration_ns, later.ns);
		calls[i] = (struct call){
			.start_ns = held->timed ? session_time(stack->world->source, held->start.ns)
						: NO_TIME,
			.duration_ns = whole.duration_ns,
			.on_cpu_ns = whole.on_cpu_ns,
			.start_instruction = held->start.instruction,
			.instructions = whole.instructions,
			.function_id = whole.function_id,
			.cpu = held->cpu,
			.flags = whole.flags,
		};
	}
	return calls;
}

static void add_held_frames(const struct bridging *bridging, const struct continued_call *call,
			    uint64_t return_address, GArray *frames)
{
	for (unsigned i = call == bridging->outermost ? 0 : call->first; i <= call->last; i++) {
		struct frame frame = *held_frame(bridging->held, i);

		frame.row += bridging->outside;
		if (i == call->first && return_address)
			frame.return_address = return_address;
		g_array_append_val(frames, frame);
	}
}

/* The frames that were open at the end of the later side, as those of the whole. */
static GArray *open_frames(const struct bridging *bridging, const struct held_segment *next)
{
	GArray *frames = g_array_new(false, false, sizeof(struct frame));
	const int64_t outermost = bridging->outermost->caller;

	for (unsigned i = 0; i < next->frames->len; i++) {
		struct frame frame = *held_frame(next, i);
		const int64_t caller = -1 - frame.row;

		if (caller > outermost) {
			frame.row = bridging->held->first_row + bridging->outside -
				    (caller - outermost);
			frame.entry = bridging->held->start;
			frame.flags |= CALL_BRIDGED;
		} else if (caller >= bridging->entered) {
			add_held_frames(bridging, bridging->outermost + (outermost - caller),
					frame.return_address, frames);
			continue;
		} else {
			frame.row = settled_row(frame.row, next->first_row,
						bridging->entered + bridging->outside);
		}
		g_array_append_val(frames, frame);
	}
	return frames;
}

static void hold_again(const struct bridging *bridging, struct held_segment *next)
{
	struct held_segment *held = bridging->held;
	GArray *frames = open_frames(bridging, next);

	g_array_unref(held->frames);
	held->frames = frames;
	held->end = next->end;
	held->last_cpu = next->last_cpu;
	g_array_set_size(held->tallies, 0);
	held_segment_free(next);
}

static void make_one(const struct bridging *bridging, uint32_t flags)
{
	struct traced_thread *thread = bridging->thread;
	const struct held_segment *held = bridging->held;
	struct rows *rows = &bridging->stack->rows;
	const unsigned holder = bridging->innermost->last;
	g_autofree struct call *outside = NULL;

	prolong_all(bridging, flags);
	outside = outside_rows(bridging);
	tally_clear(&bridging->stack->tally);
	graft_all(bridging);
	traced_thread_renumber(thread, rows->segment_start, thread->segment_first_gap,
			       bridging->entered);
	rows_end_segment_under(rows, bridging->entered, held_frame(held, holder)->row,
			       (int32_t)holder + 1);
	if (bridging->outside) {
		rows_prepend(rows, held->first_row, outside, bridging->outside);
		traced_thread_renumber(thread, held->first_row, held->first_gap, bridging->outside);
	}
}

bool wrap_bridge(struct traced_thread *thread, uint32_t flags, struct held_segment *next)
{
	struct stack *stack = &thread->stack;
	struct bridging bridging = { .thread = thread, .stack = stack, .held = thread->held };
	g_autoptr(GArray) calls = NULL;

	if (flags & CALL_SUSPENDED || stack->callers->len > MAX_FRAMES)
		return false;
	calls = wrap_match(thread->held, stack, gap_length(thread));
	if (!calls->len)
		return false;
	bridging.outermost = (const struct continued_call *)calls->data;
	bridging.innermost = bridging.outermost + calls->len - 1;
	bridging.entered = bridging.innermost->caller;
	bridging.outside = stack->callers->len - 1 - bridging.outermost->caller;
	make_one(&bridging, flags);
	if (next)
		hold_again(&bridging, next);
	if (!next || thread->held->frames->len > MAX_FRAMES)
		wrap_release(thread);
	return true;
}
