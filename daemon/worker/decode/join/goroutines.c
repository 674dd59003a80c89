#include "daemon/worker/decode/join/goroutines.h"

/* From the function whose stack grows, or that panics, to the one that jumps back. */
#define RUNTIME_FRAMES 6

static bool is_called(const struct frame *frame, const char *name)
{
	return g_strcmp0(frame->function->symbol, name) == 0;
}

void goroutine_note_call(struct traced_thread *thread, const struct function *callee)
{
	const struct stack *stack = &thread->stack;
	const struct frame *top = stack_top(stack);

	if (callee->role == ROLE_GO_LEAVE && is_called(top, "runtime.goexit1"))
		traced_thread_end_segment(thread, CALL_UNWOUND);
	else if (callee->role == ROLE_GO_LEAVE
			 ? !is_called(top, "runtime.gopanic")
			 : callee->role == ROLE_GO_YIELD &&
				   stack->frames->function->role != ROLE_GO_LEAVE)
		traced_thread_end_segment(thread, CALL_SUSPENDED);
}

/* A panic has been recovered, by a call of @function. In a recursion it is not known by which. */
static void resume_after_panic(struct traced_thread *thread, struct function *function)
{
	struct stack *stack = &thread->stack;
	uint32_t found = 0, count = 0;

	for (uint32_t depth = stack->depth; depth > 0 && count < 2; depth--)
		if (stack->frames[depth - 1].function == function && !count++)
			found = depth;
	if (count == 1) {
		stack_pop_to(stack, found, CALL_UNWOUND);
		return;
	}
	traced_thread_end_segment(thread, CALL_UNWOUND);
	stack_push(stack, function, 0, CALL_NO_ENTRY);
}

void goroutine_resume(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const uint32_t floor = stack->depth - MIN(stack->depth, RUNTIME_FRAMES);

	for (uint32_t depth = stack->depth; depth > floor; depth--) {
		const struct frame *frame = &stack->frames[depth - 1];

		/* The stack has grown. */
		if (depth > 1 && frame->return_address == place->address &&
		    !(frame->flags & CALL_TAIL)) {
			stack_pop_to(stack, depth - 1, 0);
			return;
		}
		if (is_called(frame, "runtime.recovery")) {
			resume_after_panic(thread, place->function->body);
			return;
		}
	}
	traced_thread_end_segment(thread, CALL_UNWOUND);
	stack_push(stack, place->function->body, 0, place->flags & PLACE_ENTRY ? 0 : CALL_RESUMED);
}

void goroutine_inject(struct traced_thread *thread, const struct flow_event *place)
{
	struct stack *stack = &thread->stack;
	const uint32_t signal = stack_top(stack)->signal;
	const uint64_t interrupted = signal > 1 ? stack->frames[signal - 1].resume_address : 0;

	if (signal > 1)
		stack_pop_to(stack, signal - 1, 0);
	else
		traced_thread_end_segment(thread, 0);
	stack_push(stack, place->function, interrupted, 0);
}

bool goroutine_is_on(const struct stack *stack)
{
	for (uint32_t i = 0; i < stack->depth; i++)
		if (function_is_of_go(stack->frames[i].function))
			return true;
	return false;
}
