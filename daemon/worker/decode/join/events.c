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

static inline uint8_t privilege_flag(const struct reducer *reducer)
{
	return reducer->context.context.privileged ? PLACE_KERNEL : 0;
}

/* Field by field: the processor stalls on a wide copy of what it has just stored in parts. */
static inline void set_arrival(struct flow_event *event, enum event_kind kind, step_t last,
			       struct place place, uint8_t flags)
{
	event->time = NO_TIME;
	event->address = kind == EVENT_CALL ? step_block(last)->end : place.address;
	event->function = place.function;
	event->kind = (uint8_t)kind;
	event->flags = place.flags | flags;
}

static void add_arrival(struct reducer *reducer, step_t last, uint64_t instruction,
			struct place place)
{
	const enum event_kind kind = last ? departure(last) : EVENT_RESUME;

	set_arrival(add(reducer, kind, instruction), kind, last, place, privilege_flag(reducer));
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

/* Steps in a row with no mark between them. */
struct batch {
	size_t base, stamp_end;
	uint64_t counts[BATCH + 1]; /* the instructions before each step from `base` on */
	uint16_t exits[BATCH + 1];
};

/* The step before which the next timestamp comes, or SIZE_MAX. */
static inline size_t next_stamp_step(const struct reducer *reducer, const struct batch *batch)
{
	return reducer->stamp < batch->stamp_end ? reducer->path->stamps[reducer->stamp].step
						 : SIZE_MAX;
}

/* Pass the timestamps that come no later than @step, of which there is one at least. No event lies
 * between them, so only the first and the last tell anything.
 */
static inline void pass_stamps(struct reducer *reducer, const struct batch *batch, size_t step)
{
	const struct stamp *const stamps = reducer->path->stamps, *const last = stamps +
										batch->stamp_end -
										1;
	const struct stamp *stamp = stamps + reducer->stamp;

	date_events(reducer,
		    interpolator_time(&reducer->clock, batch->counts[stamp->step - batch->base],
				      stamp->ns));
	while (stamp < last && stamp[1].step <= step)
		stamp++;
	reducer->clock.instruction = batch->counts[stamp->step - batch->base];
	reducer->clock.ns = stamp->ns;
	reducer->stamp = (size_t)(stamp + 1 - stamps);
}

static void take_stamps(struct reducer *reducer, const struct batch *batch, size_t step)
{
	if (next_stamp_step(reducer, batch) <= step)
		pass_stamps(reducer, batch, step);
}

/* A direct jump to a function's own start is a loop, but an indirect one is a tail call. */
static inline bool is_arrival(enum event_kind kind, step_t last, const struct block *block)
{
	if (kind != EVENT_JUMP && kind != EVENT_INDIRECT_JUMP)
		return true;
	return block->body != step_block(last)->body ||
	       (kind == EVENT_INDIRECT_JUMP && block->place & PLACE_ENTRY);
}

/* @exit up to @end are the batch's steps, other than its first, that may be arrivals. */
static void take_exits(struct reducer *reducer, const struct batch *batch, const uint16_t *exit,
		       const uint16_t *end)
{
	const step_t *const steps = reducer->path->steps + batch->base;
	const uint8_t flags = privilege_flag(reducer);
	struct flow_event *const items = reducer->events->items,
				 *event = items + reducer->events->count;
	size_t undisturbed = next_stamp_step(reducer, batch) - batch->base;

	for (; exit < end; exit++) {
		const size_t i = *exit;
		const step_t last = steps[i - 1];
		const struct block *block = step_block(steps[i]);
		const enum event_kind kind = departure(last);

		if (!is_arrival(kind, last, block))
			continue;
		if (i >= undisturbed) {
			reducer->events->count = (size_t)(event - items);
			pass_stamps(reducer, batch, batch->base + i);
			undisturbed = next_stamp_step(reducer, batch) - batch->base;
		}
		event->instruction = batch->counts[i];
		set_arrival(event++, kind, last, place_of(block), flags);
	}
	reducer->events->count = (size_t)(event - items);
}

/* Which steps may be arrivals is too random for a branch, so they are listed first, without one. */
static void take_batch(struct reducer *reducer, struct batch *batch, size_t count)
{
	const step_t *steps = reducer->path->steps + batch->base;
	uint64_t instruction = reducer->instruction;
	uint16_t *const exits = batch->exits;
	size_t n_exits = 0;

#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++) {
		const step_t step = steps[i];

		batch->counts[i] = instruction;
		instruction += step_block(step)->instructions;
		exits[n_exits] = (uint16_t)(i + 1);
		n_exits += 1U - step_stays(step);
	}
	batch->counts[count] = instruction;
	if (n_exits && exits[n_exits - 1] == count)
		n_exits--;
	reserve(reducer->events, n_exits + 2);
	take_stamps(reducer, batch, batch->base);
	open_slice(reducer);
	if (!reducer->last ||
	    is_arrival(departure(reducer->last), reducer->last, step_block(*steps)))
		add_arrival(reducer, reducer->last, reducer->instruction,
			    place_of(step_block(*steps)));
	take_exits(reducer, batch, exits, exits + n_exits);
	take_stamps(reducer, batch, batch->base + count);
	reducer->instruction = instruction;
	reducer->last = steps[count - 1];
	reducer->in_missing_code = false;
}

/* Take the steps from batch->base to before @until, and the timestamps among and after them. */
static void take_steps(struct reducer *reducer, struct batch *batch, size_t until)
{
	while (batch->base < until) {
		const size_t count = MIN(BATCH, until - batch->base);

		take_batch(reducer, batch, count);
		batch->base += count;
	}
	batch->counts[0] = reducer->instruction;
	take_stamps(reducer, batch, until);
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
	struct batch batch = { 0 };

	events->count = 0;
	events->first_ns = path->n_stamps ? path->stamps->ns : NO_TIME;
	events->last_ns = path->n_stamps ? path->stamps[path->n_stamps - 1].ns : NO_TIME;
	events->doubt = path->doubt;
	for (unsigned i = 0; i <= path->marks->len; i++) {
		const struct mark *mark =
			i < path->marks->len ? &g_array_index(path->marks, struct mark, i) : NULL;

		batch.stamp_end = mark ? mark->stamp : path->n_stamps;
		take_steps(&reducer, &batch, mark ? mark->step : path->n_steps);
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
