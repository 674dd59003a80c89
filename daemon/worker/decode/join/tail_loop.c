#include "daemon/worker/decode/join/tail_loop.h"

/* So many tail calls in a row are a loop even if no function has come twice. */
#define MAX_TAIL_CHAIN 32

static bool shares_loop(const struct frame *frame, const struct function *function)
{
	return frame->function == function ||
	       (frame->function->is_in_tail_loop && function->is_in_tail_loop);
}

uint32_t tail_loop_find(const struct stack *stack, struct function *function)
{
	const uint32_t chain = stack_top(stack)->tail_chain, head = stack->depth - chain;
	/* Such a frame holds the place at which the thread goes on. */
	uint32_t first = head + !!(stack->frames[head - 1].flags & (CALL_SIGNAL | CALL_EXCEPTION));

	while (first <= stack->depth && !shares_loop(&stack->frames[first - 1], function))
		first++;
	if (first > stack->depth) {
		if (chain < MAX_TAIL_CHAIN)
			return 0;
		first = head + 1;
	}
	function->is_in_tail_loop = true;
	for (uint32_t depth = first; depth <= stack->depth; depth++)
		stack->frames[depth - 1].function->is_in_tail_loop = true;
	return first;
}
