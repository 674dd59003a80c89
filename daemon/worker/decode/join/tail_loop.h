/* Coroutines that resume each other and threaded interpreters make tail calls without end. Such
 * calls follow one another in the place of the first, where other tail calls nest.
 */
#pragma once

#include "daemon/worker/decode/join/stack.h"

/* Ordinary code comes back to a function within fewer tail calls than this, and then returns. */
#define MIN_LOOP_CHAIN 8

/* The depth of the outermost frame that a tail call of @function replaces, or 0 if it nests. The
 * functions that are found to be in a loop are remembered as such.
 */
uint32_t tail_loop_find(const struct stack *stack, struct function *function);

/* A quick test that spares most tail calls the search. */
static inline bool tail_loop_is_possible(const struct stack *stack, const struct function *function)
{
	return function->is_in_tail_loop || stack_top(stack)->tail_chain >= MIN_LOOP_CHAIN;
}
