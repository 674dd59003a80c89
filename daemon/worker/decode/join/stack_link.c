#include "daemon/worker/decode/join/stack_link.h"

#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/decode/switches.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"

/* NULL beyond the outermost. */
static const struct taken_frame *taken_at(const struct taken_stack *taken, unsigned index)
{
	return index < taken->frames->len ? &g_array_index(taken->frames, struct taken_frame, index)
					  : NULL;
}

/* The kernel steps back to a system call that it means to restart. */
static bool is_at(const struct taken_frame *frame, uint64_t address)
{
	return frame->address == address ||
	       (frame->is_exact && frame->address == address - A64_SIZE);
}

/* Estimated times are right only where the thread gets a CPU or leaves it. */
static bool spans_moment(const struct taken_stack *taken, const struct stack *stack,
			 const struct stream *stream, int64_t from, int64_t until)
{
	const struct turn *turn = NULL;
	size_t count = 0;

	if (!stack->timed || !stream_has_real_times(stream) || from == NO_TIME)
		return false;
	if (stream->time_source == TIME_ESTIMATED && taken->since_ns == taken->at_ns &&
	    taken->at_ns <= stream->until_ns)
		turn = switches_turns_of(stack->world->source->switches, taken->tid,
					 taken->at_ns - 1, taken->at_ns, &count);
	return from <= (count ? turn->until_ns : taken->at_ns) &&
	       until >= (count ? turn->from_ns : taken->since_ns);
}

/* A stub has no traced frame. Returns the index of the taken frame that the traced @top is. */
static unsigned pass_stub(const struct taken_stack *taken, unsigned index, const struct frame *top)
{
	const struct taken_frame *caller = taken_at(taken, index + 1);

	return index + (top->stub_kind == EVENT_CALL && caller &&
			caller->address == top->stub_return_address);
}

static bool is_same_code(const struct taken_frame *frame, const struct frame *traced)
{
	return frame->function == traced->function->body ||
	       (frame->is_exact && traced->stub_kind != EVENT_RESUME);
}

/* Compare the first @depth traced frames with the taken ones, from the innermost outwards. Returns
 * the index of the taken frame that called the root, or 0 if they disagree.
 */
static unsigned compare_frames(const struct taken_stack *taken, const struct stack *stack,
			       uint32_t depth)
{
	for (unsigned index = 0; taken_at(taken, index); index++) {
		const struct frame *top = &stack->frames[depth - 1], *head = top - top->tail_chain;
		uint64_t goes_on_at = head->return_address;
		const struct taken_frame *caller;

		index = pass_stub(taken, index, top);
		if (!is_same_code(taken_at(taken, index), top))
			return 0;
		caller = taken_at(taken, index + 1);
		/* What a handler will return through is not in the trace until it does. */
		if (head->flags & CALL_SIGNAL) {
			index += caller && caller->is_signal;
			caller = taken_at(taken, index + 1);
			goes_on_at = head->resume_address;
		}
		if (caller && goes_on_at && !is_at(caller, goes_on_at))
			return 0;
		depth -= top->tail_chain + 1;
		if (!depth)
			return index + 1;
	}
	return taken->frames->len;
}

static bool try_exception(struct stack_link *link, const struct stack *stack,
			  const struct stream *stream, uint32_t depth, int64_t until)
{
	const struct frame *exception = &stack->frames[depth - 1];
	unsigned outer;

	if (!is_at(taken_at(link->taken, 0), exception->return_address) ||
	    !spans_moment(link->taken, stack, stream, exception->entry.ns, until))
		return false;
	/* This holds also if the program has overwritten its stack. */
	link->taken->is_fault_traced = link->taken->is_at_fault;
	link->taken->fault_instruction = exception->entry.instruction;
	outer = compare_frames(link->taken, stack, depth - 1);
	if (!outer)
		return false;
	link->matches++;
	link->row = exception->row;
	link->outer = outer;
	link->callers = stack->callers->len;
	return true;
}

void stack_link_try(struct stack_link *link, const struct stack *stack, const struct stream *stream,
		    uint32_t depth)
{
	try_exception(link, stack, stream, depth, stack->now.ns);
}

void stack_link_try_at_end(struct stack_link *link, const struct stack *stack,
			   const struct stream *stream)
{
	const uint32_t depth = stack_kernel_entry(stack);

	link->ends_trace = depth > 1 && try_exception(link, stack, stream, depth, TIME_MAX);
	/* It is still where it left its CPU, which the kernel's calls show if they are traced. */
	if (link->ends_trace && link->taken->since_ns < link->taken->at_ns)
		link->row = stack_top(stack)->row;
}

/* Where times are coarse, several exceptions may fit. The one that a signal ended is the last. */
static bool is_sure(const struct stack_link *link, const struct stack *stack)
{
	const struct taken_stack *taken = link->taken;

	if (link->ends_trace)
		return link->matches == 1 || taken->state == STACK_SIGNAL;
	return link->matches == 1 && stack->segment_start.ns <= taken->at_ns &&
	       stack->now.ns >= taken->since_ns;
}

/* The callers that were revealed after the match must be the stack's next frames. */
static bool pass_revealed(struct stack_link *link, const struct stack *stack)
{
	for (; link->callers < stack->callers->len && taken_at(link->taken, link->outer);
	     link->callers++, link->outer++)
		if (!is_at(taken_at(link->taken, link->outer),
			   stack_caller(stack, link->callers)->address))
			return false;
	return true;
}

/* A frame that was found by a frame pointer alone may not be the next one. */
static void reveal_outer_frames(const struct stack_link *link, struct stack *stack)
{
	const struct taken_frame *frame;

	for (unsigned i = link->outer; (frame = taken_at(link->taken, i)) && !frame->is_guess;
	     i++) {
		if (frame->is_signal)
			stack->frames->flags |= CALL_SIGNAL;
		else
			stack_reveal(stack, frame->function, frame->address,
				     CALL_NO_ENTRY | CALL_FROM_STACK);
	}
}

void stack_link_settle(struct stack_link *link, struct stack *stack)
{
	if (!link->matches)
		return;
	if (is_sure(link, stack) && pass_revealed(link, stack)) {
		reveal_outer_frames(link, stack);
		link->taken = NULL;
	} else {
		link->row = -1;
	}
	link->matches = 0;
}
