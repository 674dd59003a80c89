/* One thread's call stack and clocks: pushing a frame makes a row of `calls`, and popping it
 * completes the row. What to push and pop is decided in transfer.c.
 */
#pragma once

#include "daemon/worker/decode/join/events.h"
#include "daemon/worker/decode/join/rows.h"
#include "daemon/worker/decode/join/tally.h"
#include "daemon/worker/decode/raw_input.h"

/* A thread's clocks at some point. */
struct stack_reading {
	uint64_t instruction;
	int64_t ns;	   /* on the clock of ID.raw; NO_TIME until it has one */
	int64_t on_cpu_ns; /* from an arbitrary start */
};

struct frame {
	struct function *function;
	/* Where a return from it goes, or 0 if unknown. An exception's frame has the address at
	 * which it was taken.
	 */
	uint64_t return_address;
	int64_t row;
	struct stack_reading entry;
	uint64_t tally_instructions; /* the tally's, at entry */
	int64_t tally_ns;
	uint32_t flags;	     /* enum call_flag */
	uint32_t tail_chain; /* how many tail calls in a row lead to it */
	uint32_t exception;  /* the depth of the innermost exception's frame, up to here, or 0 */
	uint32_t signal;     /* likewise for a signal handler's */

	/* Left zero by stack_push(). */
	uint64_t resume_address; /* of a signal handler: where the thread was interrupted */
	uint64_t stub_return_address;
	uint8_t stub_kind; /* enum event_kind: how it entered the stub that it is in, if any */
	uint8_t emulated;  /* as in an exception's event */
	bool stub_is_lazy, is_resolver, from_user;
};

/* How a caller became known. */
struct revealed_caller {
	struct function *function;
	uint64_t address; /* at which it went on, or 0 */
	/* Until then the thread was in the caller that was revealed before it. */
	struct stack_reading since;
	int64_t next_row;
};

/* What the stacks of all threads share. */
struct stack_world {
	const struct raw_input *source;
	struct chunk_writer *writer;
	GPtrArray *functions; /* those that have an id, by id less 1 */
};

struct stack {
	struct stack_world *world;
	struct stack_reading now, segment_start;
	bool timed, segment_timed; /* the slice has times; the segment's first had */
	int cpu, segment_cpu;
	struct frame *frames;
	uint32_t depth, room;
	struct rows rows;
	GArray *callers; /* struct revealed_caller, one for each of rows.revealed */
	struct tally tally;
};

void stack_init(struct stack *stack, struct stack_world *world);
void stack_clear(struct stack *stack);

/* The stack must not be empty. */
static inline struct frame *stack_top(const struct stack *stack)
{
	return &stack->frames[stack->depth - 1];
}

/* The thread ran @instructions in its top frame, until @ns. */
static inline void stack_advance(struct stack *stack, uint64_t instructions, int64_t ns)
{
	int64_t elapsed = 0;

	if (ns > stack->now.ns) {
		elapsed = stack->now.ns == NO_TIME ? 0 : ns - stack->now.ns;
		stack->now.ns = ns;
	}
	stack->now.instruction += instructions;
	stack->now.on_cpu_ns += elapsed;
	if (stack->depth) {
		struct function *function = stack_top(stack)->function;

		function->self_instructions += instructions;
		function->self_ns = time_add(function->self_ns, elapsed);
	}
}

/* The result lasts until the next push. On an empty stack a segment must have been ended. */
struct frame *stack_push(struct stack *stack, struct function *function, uint64_t return_address,
			 uint32_t flags);
/* Pop down to @depth, adding @flags to the calls. */
void stack_pop_to(struct stack *stack, uint32_t depth, uint32_t flags);
/* @function, which goes on at @address, turns out to have called all of the segment. Its frame goes
 * under any that are left, which are then fit only to be popped.
 */
void stack_reveal(struct stack *stack, struct function *function, uint64_t address, uint32_t flags);
/* Begin a segment in @function, whose row is kept aside as that of a revealed caller is. */
void stack_begin_revealed(struct stack *stack, struct function *function, uint32_t flags);

static inline const struct revealed_caller *stack_caller(const struct stack *stack, unsigned index)
{
	return &g_array_index(stack->callers, struct revealed_caller, index);
}

/* The ending of a call that is left at @exit. */
static inline struct call_ending frame_ending(const struct frame *frame,
					      const struct stack_reading *exit, uint32_t flags)
{
	const bool timed = frame->entry.ns != NO_TIME;

	return (struct call_ending){
		.function_id = frame->function->id,
		.flags = frame->flags | flags,
		.duration_ns = timed ? exit->ns - frame->entry.ns : 0,
		.on_cpu_ns = timed ? exit->on_cpu_ns - frame->entry.on_cpu_ns : 0,
		.instructions = exit->instruction - frame->entry.instruction,
	};
}

/* The depth of the exception by which the thread entered the kernel, or 0. */
uint32_t stack_kernel_entry(const struct stack *stack);
