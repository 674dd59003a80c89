#include "daemon/worker/decode/join/events.h"

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/follow/interpolate.h"

/* Steps that are taken together, so that what is noted of them stays in the nearest cache. */
#define BATCH 1024

struct reducer {
	struct events *events;
	const struct path *path;
	size_t stamp; /* the next */
	uint64_t instruction;
	struct interpolator clock;
	size_t undated; /* the first event without a time */

	struct mark context;
	bool in_slice, after_trace_on, in_missing_code;
	step_t last; /* NULL if the next arrival is an EVENT_RESUME */
};

static inline struct flow_event *add(struct reducer *reducer, enum event_kind kind,
				     uint64_t instruction)
{
	struct events *events = reducer->events;

	events->items[events->count] = (struct flow_event){ .instruction = instruction,
							    .time = NO_TIME,
							    .kind = (uint8_t)kind };
	return &events->items[events->count++];
}

static void reserve(struct events *events, size_t more)
{
	if (events->count + more > events->room) {
		events->room = (events->count + more) * 3 / 2;
		events->items = g_renew(struct flow_event, events->items, events->room);
	}
}

static inline enum event_kind departure(step_t step)
{
	static const uint8_t kinds[] = {
		[ENDING_NONE] = EVENT_JUMP,
		[ENDING_BARRIER] = EVENT_JUMP,
		[ENDING_JUMP] = EVENT_JUMP,
		[ENDING_CALL] = EVENT_CALL,
		[ENDING_INDIRECT_JUMP] = EVENT_INDIRECT_JUMP,
		[ENDING_INDIRECT_CALL] = EVENT_CALL,
		[ENDING_RETURN] = EVENT_RETURN,
		[ENDING_EXCEPTION_RETURN] = EVENT_EXCEPTION_RETURN,
	};

	return step_taken(step) ? kinds[step_block(step)->ending] : EVENT_JUMP;
}

static inline void add_arrival(struct reducer *reducer, step_t last, uint64_t instruction,
			       struct place place)
{
	enum event_kind kind = last ? departure(last) : EVENT_RESUME;
	struct flow_event *event = add(reducer, kind, instruction);

	event->address = kind == EVENT_CALL ? step_block(last)->end : place.address;
	event->function = place.function;
	event->flags = place.flags | (reducer->context.context.privileged ? PLACE_KERNEL : 0);
}

static inline struct place place_of(const struct block *block)
{
	return (struct place){ block->start, block->function, block->place };
}

static void open_slice(struct reducer *reducer)
{
	struct flow_event *event;

	if (reducer->in_slice)
		return;
	event = add(reducer, EVENT_SLICE, reducer->instruction);
	event->tid = reducer->context.context.tid;
	event->thread = reducer->context.context.thread;
	event->after_trace_on = reducer->after_trace_on;
	event->unordered = reducer->context.context.unordered;
	reducer->in_slice = true;
	reducer->after_trace_on = false;
}

static void close_slice(struct reducer *reducer, bool running)
{
	const struct block *last = reducer->last ? step_block(reducer->last) : NULL;
	struct flow_event *event;

	if (!reducer->in_slice)
		return;
	event = add(reducer, EVENT_END, reducer->instruction);
	event->still_running = running;
	if (last) {
		bool branched = step_taken(reducer->last) && last->ending != ENDING_NONE;

		event->due = (uint16_t)departure(reducer->last);
		event->return_address = last->end;
		event->expected = branched ? last->target : last->end;
	}
	reducer->in_slice = reducer->in_missing_code = false;
	reducer->last = NULL;
}

static inline void date_events(struct reducer *reducer, struct interpolation line)
{
	struct flow_event *const items = reducer->events->items;

	for (size_t i = reducer->undated, count = reducer->events->count; i < count; i++)
		items[i].time = interpolate(&line, items[i].instruction);
	reducer->undated = reducer->events->count;
}

/* Pass the timestamps before @end that come no later than @step. No event lies between them, so
 * only the first and the last tell anything. @counts has the instructions before each step from
 * @base on.
 */
static inline void take_stamps(struct reducer *reducer, size_t end, size_t step,
			       const uint64_t *counts, size_t base)
{
	const struct stamp *const stamps = reducer->path->stamps, *stamp = stamps + reducer->stamp;

	if (stamp >= stamps + end || stamp->step > step)
		return;
	date_events(reducer,
		    interpolator_time(&reducer->clock, counts[stamp->step - base], stamp->ns));
	while (stamp + 1 < stamps + end && stamp[1].step <= step)
		stamp++;
	reducer->clock.instruction = counts[stamp->step - base];
	reducer->clock.ns = stamp->ns;
	reducer->stamp = (size_t)(stamp + 1 - stamps);
}

/* A step's function, with low bits that tell how it was left. The next step is an arrival if it
 * differs from that. A direct jump to a function's own start is a loop, but an indirect one is a
 * tail call, so that bit counts only at an entry.
 */
static inline uintptr_t exit_of(step_t step)
{
	enum { ONLY_AT_ENTRY = PLACE_ENTRY, ALWAYS };
	static const uint8_t bits[ENDING_EXCEPTION_RETURN + 1][2] = {
		[ENDING_CALL][true] = ALWAYS,
		[ENDING_INDIRECT_JUMP][true] = ONLY_AT_ENTRY,
		[ENDING_INDIRECT_CALL][true] = ALWAYS,
		[ENDING_RETURN][true] = ALWAYS,
		[ENDING_EXCEPTION_RETURN][true] = ALWAYS,
	};

	return (uintptr_t)step_block(step)->body | bits[step_block(step)->ending][step_taken(step)];
}

/* Which steps are arrivals is too random for a branch, so they are listed first, without one. */
static void take_batch(struct reducer *reducer, size_t base, size_t count, size_t stamp_end)
{
	const step_t *steps = reducer->path->steps + base;
	uintptr_t exit = reducer->last ? exit_of(reducer->last) : 0;
	uint64_t counts[BATCH + 1], instruction = reducer->instruction;
	uint16_t arrivals[BATCH];
	size_t n_arrivals = 0;

	for (size_t i = 0; i < count; i++) {
		const struct block *block = step_block(steps[i]);

		arrivals[n_arrivals] = (uint16_t)i;
		n_arrivals += !!(((uintptr_t)block->body ^ exit) &
				 (~(uintptr_t)PLACE_ENTRY | block->place));
		exit = exit_of(steps[i]);
		counts[i] = instruction;
		instruction += block->instructions;
	}
	counts[count] = instruction;
	reserve(reducer->events, n_arrivals + 1);
	take_stamps(reducer, stamp_end, base, counts, base);
	open_slice(reducer);
	for (size_t k = 0; k < n_arrivals; k++) {
		const size_t i = arrivals[k];

		take_stamps(reducer, stamp_end, base + i, counts, base);
		add_arrival(reducer, i ? steps[i - 1] : reducer->last, counts[i],
			    place_of(step_block(steps[i])));
	}
	take_stamps(reducer, stamp_end, base + count, counts, base);
	reducer->instruction = instruction;
	reducer->last = steps[count - 1];
	reducer->in_missing_code = false;
}

/* The time until the next timestamp belongs to what was not traced, not to the calls around it. */
static void break_clock(struct reducer *reducer)
{
	if (reducer->clock.ns != NO_TIME)
		date_events(reducer, interpolator_break(&reducer->clock));
}

static void take_trace_on(struct reducer *reducer)
{
	close_slice(reducer, false);
	break_clock(reducer);
	reducer->after_trace_on = true;
}

static void take_context(struct reducer *reducer, const struct mark *mark)
{
	if (mark->context.tid != reducer->context.context.tid ||
	    mark->context.thread != reducer->context.context.thread)
		close_slice(reducer, false);
	reducer->context = *mark;
}

/* How many instructions of the @last step, which no branch has ended, were @function's already. */
static uint64_t ran_into(step_t last, const struct function *function)
{
	const struct block *block = last ? step_block(last) : NULL;
	uint64_t start;

	if (!block || !block->a64 || block->ending != ENDING_NONE || function->body != function ||
	    function->image != block->region->image)
		return 0;
	start = block->region->code.start + (function->offset - block->region->code.file_offset);
	return start > block->start && start < block->end ? (block->end - start) / A64_SIZE : 0;
}

/* Where the kernel's code is missing its returns are not seen, so nested exceptions are left out.
 */
static void take_detour(struct reducer *reducer, const struct mark *mark)
{
	bool is_exception = mark->kind == MARK_EXCEPTION;
	struct flow_event *event;

	if (is_exception && reducer->in_missing_code && reducer->context.context.privileged &&
	    mark->place.flags & PLACE_NO_CODE)
		return;
	open_slice(reducer);
	add_arrival(reducer, reducer->last,
		    reducer->instruction - ran_into(reducer->last, mark->place.function),
		    mark->place);
	event = add(reducer, is_exception ? EVENT_EXCEPTION : EVENT_NO_CODE, reducer->instruction);
	if (is_exception)
		event->exception_type = (uint16_t)mark->type;
	else
		event->reason = (uint16_t)mark->reason;
	event->address = mark->place.address;
	event->function = mark->place.function;
	event->flags = event[-1].flags;
	event->may_be_probe = mark->may_be_probe;
	if (mark->probed)
		event->emulated = (uint8_t)departure(step_of(mark->probed, true));
	reducer->last = NULL;
	reducer->in_missing_code = !is_exception;
}

static void take_gap(struct reducer *reducer, const struct mark *mark)
{
	struct flow_event *event;

	if (mark->scope != SCOPE_STREAM)
		open_slice(reducer);
	if (reducer->in_slice) {
		event = add(reducer, EVENT_GAP, reducer->instruction);
		event->reason = (uint16_t)mark->reason;
		event->scope = (uint8_t)mark->scope;
		event->address = mark->place.address;
		event->function = mark->place.function;
	}
	reducer->last = NULL;
	reducer->in_missing_code = false;
	if (mark->scope == SCOPE_STREAM) {
		bool told = reducer->in_slice;

		close_slice(reducer, false);
		event = add(reducer, EVENT_HOLE, reducer->instruction);
		event->reason = (uint16_t)mark->reason;
		event->slice_has_gap = told;
		break_clock(reducer);
	}
}

static void take_mark(struct reducer *reducer, const struct mark *mark)
{
	reserve(reducer->events, 4);
	switch (mark->kind) {
	case MARK_CONTEXT:
		take_context(reducer, mark);
		break;
	case MARK_TRACE_ON:
		take_trace_on(reducer);
		break;
	case MARK_EXCEPTION:
	case MARK_NO_CODE:
		take_detour(reducer, mark);
		break;
	case MARK_GAP:
		take_gap(reducer, mark);
		break;
	}
}

void events_from_path(struct events *events, const struct path *path)
{
	struct reducer reducer = { .events = events,
				   .path = path,
				   .clock = INTERPOLATOR_INIT,
				   .context.context.tid = -1 };
	size_t done = 0;

	events->count = 0;
	events->first_ns = path->n_stamps ? path->stamps->ns : NO_TIME;
	events->last_ns = path->n_stamps ? path->stamps[path->n_stamps - 1].ns : NO_TIME;
	events->doubt = path->doubt;
	for (unsigned i = 0; i <= path->marks->len; i++) {
		const struct mark *mark =
			i < path->marks->len ? &g_array_index(path->marks, struct mark, i) : NULL;
		const size_t until = mark ? mark->step : path->n_steps;
		const size_t stamp_end = mark ? mark->stamp : path->n_stamps;

		for (; done < until; done += MIN(BATCH, until - done))
			take_batch(&reducer, done, MIN(BATCH, until - done), stamp_end);
		take_stamps(&reducer, stamp_end, done, &reducer.instruction, done);
		if (mark)
			take_mark(&reducer, mark);
	}
	reserve(events, 1);
	close_slice(&reducer, true);
	date_events(&reducer, interpolator_break(&reducer.clock));
	events->ends_in_kernel = reducer.context.context.privileged;
	events->ranges = path->n_steps;
	events->instructions = reducer.instruction;
	events->exceptions = path->exceptions;
}
