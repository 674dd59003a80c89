#include "daemon/worker/decode/join/stack.h"

#include <string.h>

void stack_init(struct stack *stack, struct stack_world *world)
{
	*stack = (struct stack){ .world = world, .now.ns = NO_TIME };
	rows_init(&stack->rows, world->writer);
	stack->callers = g_array_new(false, false, sizeof(struct revealed_caller));
}

void stack_clear(struct stack *stack)
{
	tally_settle(&stack->tally);
	rows_clear(&stack->rows);
	g_array_unref(stack->callers);
	g_free(stack->frames);
}

__attribute__((always_inline)) static inline struct frame *
new_frame(struct stack *stack, struct function *function, uint32_t flags)
{
	struct tally_entry *tally;
	struct frame *frame;

	if (G_UNLIKELY(!function->id)) {
		g_ptr_array_add(stack->world->functions, function);
		function->id = stack->world->functions->len;
	}
	if (G_UNLIKELY(stack->depth == stack->room)) {
		stack->room = MAX(2 * stack->room, 16);
		stack->frames = g_renew(struct frame, stack->frames, stack->room);
	}
	tally = tally_get(&stack->tally, function);
	tally->frames[tally->active++ > 0]++;
	frame = &stack->frames[stack->depth++];
	frame->function = function;
	frame->flags = flags;
	frame->tally_instructions = tally->instructions;
	frame->tally_ns = tally->ns;
	frame->tail_chain = frame->exception = frame->signal = 0;
	frame->return_address = frame->resume_address = frame->stub_return_address = 0;
	frame->stub_kind = frame->emulated = EVENT_RESUME;
	frame->stub_is_lazy = frame->is_resolver = frame->from_user = false;
	return frame;
}

static void begin_segment(struct stack *stack)
{
	stack->segment_start = stack->now;
	stack->segment_timed = stack->timed;
	stack->segment_cpu = stack->cpu;
}

struct frame *stack_push(struct stack *stack, struct function *function, uint64_t return_address,
			 uint32_t flags)
{
	struct frame *frame = new_frame(stack, function, flags);
	uint64_t parent_distance = 1; /* the root's, should a caller be revealed */

	frame->return_address = return_address;
	frame->entry.instruction = stack->now.instruction;
	frame->entry.ns = stack->now.ns;
	frame->entry.on_cpu_ns = stack->now.on_cpu_ns;
	frame->row = rows_next(&stack->rows);
	if (G_LIKELY(stack->depth > 1)) {
		parent_distance = rows_distance(&stack->rows, frame[-1].row);
		frame->exception = frame[-1].exception;
		frame->signal = frame[-1].signal;
	} else {
		begin_segment(stack);
	}
	function->calls += !(flags & (CALL_NO_ENTRY | CALL_RESUMED));
	if (G_UNLIKELY(flags & (CALL_TAIL | CALL_LOOP | CALL_EXCEPTION | CALL_SIGNAL))) {
		function->tail_calls += flags & (CALL_TAIL | CALL_LOOP) ? 1 : 0;
		frame->tail_chain =
			flags & CALL_TAIL && stack->depth > 1 ? frame[-1].tail_chain + 1 : 0;
		frame->exception = flags & CALL_EXCEPTION ? stack->depth : frame->exception;
		frame->signal = flags & CALL_SIGNAL ? stack->depth : frame->signal;
	}
	*rows_add(&stack->rows) = (struct call){
		.start_ns =
			stack->timed ? session_time(stack->world->source, stack->now.ns) : NO_TIME,
		.start_instruction = stack->now.instruction,
		.parent_distance = parent_distance,
		.function_id = function->id,
		.depth = (int32_t)(stack->depth - 1) - (int32_t)stack->rows.revealed->len,
		.cpu = stack->cpu,
		.flags = flags,
	};
	return frame;
}

void stack_reveal(struct stack *stack, struct function *function, uint64_t address, uint32_t flags)
{
	struct frame frame = *new_frame(stack, function, flags);
	struct tally_entry *tally = tally_slot(&stack->tally, function);
	const struct revealed_caller caller = { function, address, stack->now,
						rows_next(&stack->rows) };
	const struct call call = {
		.start_ns = stack->segment_timed
				    ? session_time(stack->world->source, stack->segment_start.ns)
				    : NO_TIME,
		.start_instruction = stack->segment_start.instruction,
		.function_id = function->id,
		.cpu = stack->segment_cpu,
	};

	tally->frames[1] += tally->frames[0] - 1;
	tally->frames[0] = 1;
	frame.entry = stack->segment_start;
	frame.tally_instructions = 0;
	frame.tally_ns = 0;
	frame.row = rows_reveal(&stack->rows, &call);
	g_array_append_val(stack->callers, caller);
	stack->frames->return_address = address;
	memmove(stack->frames + 1, stack->frames, (stack->depth - 1) * sizeof(frame));
	*stack->frames = frame;
}

void stack_begin_revealed(struct stack *stack, struct function *function, uint32_t flags)
{
	begin_segment(stack);
	stack_reveal(stack, function, 0, flags);
}

static inline void pop(struct stack *stack, uint32_t flags)
{
	const struct frame *frame = &stack->frames[--stack->depth];
	struct tally_entry *tally = tally_slot(&stack->tally, frame->function);
	struct call_ending ending = frame_ending(frame, &stack->now, flags);

	/* A probe interrupts its thread as a signal does, but is none. */
	if (G_UNLIKELY(ending.flags & CALL_SIGNAL) && image_is_probe_page(frame->function->image))
		ending.flags ^= CALL_SIGNAL | CALL_PROBE;
	tally->active--;
	tally->instructions = frame->tally_instructions + ending.instructions;
	tally->ns = time_add(frame->tally_ns, ending.duration_ns);
	if (G_LIKELY(frame->row >= stack->rows.packed)) {
		struct call *call = &stack->rows.buffer[frame->row - stack->rows.packed];

		call->flags = ending.flags;
		call->duration_ns = ending.duration_ns;
		call->on_cpu_ns = ending.on_cpu_ns;
		call->instructions = ending.instructions;
	} else {
		rows_end_elsewhere(&stack->rows, frame->row, &ending,
				   session_time(stack->world->source, stack->now.ns),
				   stack->now.instruction);
	}
}

void stack_pop_to(struct stack *stack, uint32_t depth, uint32_t flags)
{
	while (stack->depth > depth)
		pop(stack, flags);
}

uint32_t stack_kernel_entry(const struct stack *stack)
{
	uint32_t depth = stack->depth ? stack_top(stack)->exception : 0;

	while (depth > 1 && !stack->frames[depth - 1].from_user)
		depth = stack->frames[depth - 2].exception;
	return depth && stack->frames[depth - 1].from_user ? depth : 0;
}
