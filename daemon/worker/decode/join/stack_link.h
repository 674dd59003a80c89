/* Joins a thread's trace with the stack that was taken of it.
 *
 * The stack was taken in the kernel, so it belongs to the exception that the trace has at that time
 * and address. The traced calls are compared with it there. Its outer frames become rows only when
 * the segment ends, since later returns may reveal some of them, or contradict them.
 */
#pragma once

#include "daemon/worker/decode/join/stack.h"

struct stack_link {
	struct taken_stack *taken; /* NULL if there is none, or once it is settled */
	int64_t row;		   /* of the call that the stack belongs to, or -1 */

	/* Of the open segment. */
	unsigned matches;
	unsigned outer;	  /* the taken frame that is the root's caller at the last match */
	unsigned callers; /* how many had been revealed by then */
	bool ends_trace;  /* that match's exception is the last that is known of the thread */
};

/* The thread leaves the kernel now. It had entered by the exception at @depth. */
void stack_link_try(struct stack_link *link, const struct stack *stack, const struct stream *stream,
		    uint32_t depth);
/* The thread's trace ends, and it ran no more code of its own until the stack was taken. */
void stack_link_try_at_end(struct stack_link *link, const struct stack *stack,
			   const struct stream *stream);
/* The segment is about to end. Reveal the callers that only the stack knows, if it matched. */
void stack_link_settle(struct stack_link *link, struct stack *stack);
