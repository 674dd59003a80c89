#include "client/support/walk.h"

#include "client/support/describe.h"
#include "client/support/sample_spans.h"

struct call_walker {
	const struct walk *walk;
	struct moment from, until;
	struct gap_reader gaps;
	struct walk_frame *frames;
	unsigned depth, room;
	unsigned scope;	   /* the depth of the outermost frame within the filter's function, or 0 */
	unsigned reported; /* the depth up to which the frames in scope have been entered */
};

static struct walk_frame *top(const struct call_walker *walker)
{
	return walker->depth ? &walker->frames[walker->depth - 1] : NULL;
}

static void cut_to_window(const struct call_walker *walker, struct walk_frame *frame)
{
	struct call *call = &frame->call;
	uint64_t end = MIN(call->start_instruction + call->instructions, walker->until.instruction);
	int64_t end_ns = MIN(call_end(call), walker->until.ns);

	call->start_instruction = MAX(call->start_instruction, walker->from.instruction);
	call->instructions = end - MIN(end, call->start_instruction);
	if (call->start_ns == NO_TIME) {
		call->duration_ns = call->on_cpu_ns = 0;
	} else if (call->start_ns < walker->from.ns || end_ns < call_end(call)) {
		frame->is_cut = true;
		call->start_ns = MAX(call->start_ns, walker->from.ns);
		call->duration_ns = MAX(end_ns - call->start_ns, 0);
		call->on_cpu_ns = MIN(call->on_cpu_ns, call->duration_ns);
	}
}

static void report_entries(struct call_walker *walker)
{
	for (unsigned depth = MAX(walker->reported + 1, walker->scope); depth <= walker->depth;
	     depth++) {
		struct walk_frame *frame = &walker->frames[depth - 1];

		frame->is_reported = true;
		frame->level = depth - walker->scope;
		if (walker->walk->visitor->enter)
			walker->walk->visitor->enter(walker->walk->context, frame,
						     frame->level ? frame - 1 : NULL);
	}
	walker->reported = walker->depth;
}

/* A signal's handler is no part of the binding that it interrupts. */
static bool is_folded_into(const struct walk_frame *frame, const struct call *call)
{
	return frame->folds && (frame->call.flags & CALL_BINDING ? !(call->flags & CALL_SIGNAL)
								 : call->flags & CALL_KERNEL);
}

static void push(struct call_walker *walker, int64_t id, const struct call *call)
{
	const struct walk *walk = walker->walk;
	const struct filter *filter = walk->filter;
	struct walk_frame *frame;

	if (walker->depth && is_folded_into(top(walker), call))
		return;
	if (walker->depth == walker->room) {
		walker->room = MAX(2 * walker->room, 64);
		walker->frames = g_renew(struct walk_frame, walker->frames, walker->room);
	}
	frame = &walker->frames[walker->depth++];
	*frame = (struct walk_frame){ .id = id, .call = *call };
	frame->folds = walk->fold_kernel &&
		       (call_enters_kernel(call, walker->depth > 1 ? &frame[-1].call : NULL) ||
			(call->flags & CALL_BINDING && walker->scope));
	if (frame->folds)
		frame->detail = exception_detail(walk->session, id, call);
	frame->began_earlier = id < walker->from.next_call_id;
	cut_to_window(walker, frame);
	frame->self_instructions = frame->call.instructions;
	frame->self_ns = frame->call.duration_ns;
	frame->self_on_cpu_ns = frame->call.on_cpu_ns;
	frame->is_context = filter && filter->cpus && !filter_takes_cpu(filter, call->cpu);
	if (!walker->scope &&
	    (!filter || !filter->functions || functions_hold(filter->functions, call->function_id)))
		walker->scope = walker->depth;
	if (walker->scope && !frame->is_context)
		report_entries(walker);
}

/* A call does not record when it was off the CPU. One that is cut and has callees is taken to have
 * been so only in those.
 */
static void settle(struct walk_frame *frame)
{
	frame->self_ns = MAX(frame->self_ns, 0);
	if (frame->is_cut && frame->has_callees) {
		frame->call.on_cpu_ns += frame->self_ns - frame->self_on_cpu_ns;
		frame->self_on_cpu_ns = frame->self_ns;
	}
	frame->self_on_cpu_ns = MAX(frame->self_on_cpu_ns, 0);
}

static void pop(struct call_walker *walker)
{
	struct walk_frame *frame = top(walker), *parent;

	settle(frame);
	if (frame->is_reported && walker->walk->visitor->leave)
		walker->walk->visitor->leave(walker->walk->context, frame);
	if (walker->scope == walker->depth--)
		walker->scope = 0;
	walker->reported = MIN(walker->reported, walker->depth);
	if ((parent = top(walker))) {
		parent->has_callees = true;
		parent->self_instructions -=
			MIN(parent->self_instructions, frame->call.instructions);
		parent->self_ns -= frame->call.duration_ns;
		parent->self_on_cpu_ns -= frame->call.on_cpu_ns;
	}
}

static bool is_in_window(const struct call_walker *walker, const struct gap *gap)
{
	return gap->next_call_id >= walker->from.next_call_id + !!walker->walk->root &&
	       gap->from_ns <= walker->until.ns &&
	       (gap->until_ns == NO_TIME || gap->until_ns >= walker->from.ns);
}

/* The gaps before call @id. Its callers, up to @parent, go on across them. */
static void pass_gaps(struct call_walker *walker, int64_t id, int64_t parent)
{
	const struct walk *walk = walker->walk;
	const struct gap *gap = &walker->gaps.gap;

	for (; walker->gaps.has_gap && gap->next_call_id <= id; gap_reader_next(&walker->gaps)) {
		if (!is_in_window(walker, gap))
			continue;
		while (walker->depth && top(walker)->id > parent &&
		       !gap_is_inside(gap, &top(walker)->call) &&
		       !(top(walker)->is_cut && gap->at_instruction == walker->until.instruction))
			pop(walker);
		if (walk->visitor->gap && (walker->depth || !walk->root))
			walk->visitor->gap(walk->context, gap,
					   walker->scope && walker->reported >= walker->scope
						   ? &walker->frames[walker->reported - 1]
						   : NULL);
	}
}

static void choose_window(struct call_walker *walker)
{
	const struct walk *walk = walker->walk;
	const struct session_thread *thread = walk->thread;
	struct call root;

	walker->from = (struct moment){ TIME_MIN, 0, thread->first_call_id, 0 };
	walker->until =
		(struct moment){ TIME_MAX, UINT64_MAX, thread->first_call_id + thread->calls, 0 };
	if (walk->root && call_get(walk->session, walk->root, &root)) {
		walker->from.next_call_id = walk->root;
		walker->from.instruction = root.start_instruction;
		walker->until.instruction = root.start_instruction + root.instructions;
	} else if (walk->filter && filter_has_window(walk->filter)) {
		filter_window(walk->filter, walk->session, thread, &walker->from, &walker->until);
	}
}

static void push_running(struct call_walker *walker)
{
	g_autoptr(GArray) ids = call_stack(walker->walk->session, walker->from.running);
	struct call call;

	for (unsigned i = ids->len; i-- > 0;)
		if (call_get(walker->walk->session, g_array_index(ids, int64_t, i), &call))
			push(walker, g_array_index(ids, int64_t, i), &call);
}

static bool is_at_last_level(const struct call_walker *walker, int64_t id)
{
	const struct walk_frame *frame = top(walker);

	return frame->id == id && frame->is_reported && frame->level + 1 == walker->walk->levels;
}

static void walk_calls(struct call_walker *walker)
{
	const int64_t root = walker->walk->root;
	AUTO_CURSOR struct call_cursor cursor = call_cursor_open(
		walker->walk->session,
		call_query_ids(walker->from.next_call_id, walker->until.next_call_id - 1));
	int64_t next_id = walker->from.next_call_id;
	const struct call *call;

	while ((call = call_cursor_next(&cursor))) {
		int64_t parent = call_parent(cursor.id, call);

		if (cursor.id != root && parent < root)
			break;
		pass_gaps(walker, cursor.id, parent);
		while (walker->depth && top(walker)->id > parent)
			pop(walker);
		push(walker, cursor.id, call);
		if (is_at_last_level(walker, cursor.id))
			call_cursor_skip_callees(&cursor, call);
		next_id = cursor.next_id;
	}
	pass_gaps(walker, next_id, 0);
}

void walk_run(const struct walk *walk)
{
	struct call_walker walker = { .walk = walk };

	if ((walk->filter ? walk->filter->source : walk->session->best_source) == SOURCE_SAMPLES) {
		walk_spans(walk);
		return;
	}
	choose_window(&walker);
	walker.gaps = gap_reader_open(walk->session, walk->thread, walker.from.instruction,
				      walker.until.instruction);
	push_running(&walker);
	walk_calls(&walker);
	while (walker.depth)
		pop(&walker);
	gap_reader_close(&walker.gaps);
	g_free(walker.frames);
}
