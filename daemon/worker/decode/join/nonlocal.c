#include "daemon/worker/decode/join/nonlocal.h"

/* Frames of a coroutine that are kept; its returns reveal the rest. */
#define MAX_PARKED_FRAMES 256
#define PLACE_FLAGS (CALL_KERNEL | CALL_NO_CODE | CALL_LATE_CODE)

struct jump_buffer {
	uint64_t address;
	uint32_t depth;
	int64_t row;
};

struct parked_frame {
	struct function *function;
	uint64_t return_address;
	uint32_t flags;
};

/* The coroutines that wait at one address. */
struct parked {
	uint64_t address;
	unsigned coroutines, count;
	struct parked_frame frames[]; /* innermost first */
};

static bool is_live(const struct stack *stack, const struct jump_buffer *buffer)
{
	return buffer->depth <= stack->depth && stack->frames[buffer->depth - 1].row == buffer->row;
}

void nonlocal_note_setjmp(struct traced_thread *thread, uint64_t address)
{
	const struct stack *stack = &thread->stack;
	const struct jump_buffer buffer = { address, stack->depth, stack_top(stack)->row };
	GArray *all = thread->jump_buffers;

	if (!all)
		all = thread->jump_buffers = g_array_new(false, false, sizeof(buffer));
	while (all->len && !is_live(stack, &g_array_index(all, struct jump_buffer, all->len - 1)))
		g_array_set_size(all, all->len - 1);
	for (unsigned i = all->len; i-- > 0;) {
		const struct jump_buffer *old = &g_array_index(all, struct jump_buffer, i);

		if (old->depth != buffer.depth)
			break;
		if (old->address == address)
			return;
	}
	g_array_append_val(all, buffer);
}

uint32_t nonlocal_find_setjmp(const struct traced_thread *thread, uint64_t address)
{
	for (unsigned i = thread->jump_buffers ? thread->jump_buffers->len : 0; i-- > 0;) {
		const struct jump_buffer *buffer =
			&g_array_index(thread->jump_buffers, struct jump_buffer, i);

		if (buffer->address == address && is_live(&thread->stack, buffer))
			return buffer->depth;
	}
	return 0;
}

static struct parked_frame parked_frame(const struct frame *frame)
{
	return (struct parked_frame){ frame->function, frame->return_address,
				      frame->flags & (PLACE_FLAGS | CALL_TAIL) };
}

/* Park the frames below @depth, to be resumed at @address. */
static void park(struct traced_thread *thread, uint32_t depth, uint64_t address)
{
	const struct frame *frames = thread->stack.frames;
	struct parked *parked = g_hash_table_lookup(thread->parked, &address);
	unsigned count = MIN(depth, MAX_PARKED_FRAMES), same = 0;

	if (!parked) {
		parked = g_malloc(sizeof(*parked) + count * sizeof(*parked->frames));
		*parked = (struct parked){ .address = address, .count = count };
		for (unsigned i = 0; i < count; i++)
			parked->frames[i] = parked_frame(&frames[depth - 1 - i]);
		g_hash_table_insert(thread->parked, &parked->address, parked);
	}
	for (; same < MIN(count, parked->count); same++) {
		const struct frame *frame = &frames[depth - 1 - same];

		if (parked->frames[same].function != frame->function)
			break;
		if (parked->frames[same].return_address != frame->return_address)
			parked->frames[same].return_address = 0;
	}
	parked->count = same;
	parked->coroutines++;
}

static bool unpark(struct traced_thread *thread, struct parked *parked)
{
	bool any = parked->count > 0;

	for (unsigned i = parked->count; i-- > 0;) {
		const struct parked_frame *frame = &parked->frames[i];
		uint32_t flags = frame->flags & (thread->stack.depth ? ~0U : PLACE_FLAGS);

		stack_push(&thread->stack, frame->function, frame->return_address,
			   flags | CALL_RESUMED);
	}
	return any;
}

bool nonlocal_switch(struct traced_thread *thread, const struct flow_event *place)
{
	const uint64_t address = place->address;
	const struct frame *top = stack_top(&thread->stack);
	uint32_t caller_depth = thread->stack.depth - top->tail_chain - 1;
	g_autofree struct parked *next = NULL;
	struct parked *waiting;

	/* glibc's swapcontext leaves by calling setcontext, and is resumed as if it returned. */
	if (caller_depth && thread->stack.frames[caller_depth - 1].function->role == ROLE_SWITCH) {
		top = &thread->stack.frames[caller_depth - 1];
		caller_depth -= top->tail_chain + 1;
	}
	if (!thread->parked)
		thread->parked = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	waiting = g_hash_table_lookup(thread->parked, &address);
	if (waiting) {
		next = g_memdup2(waiting, sizeof(*next) + waiting->count * sizeof(*next->frames));
		if (!--waiting->coroutines)
			g_hash_table_remove(thread->parked, &address);
	} else if (place->flags & PLACE_AFTER_CALL && !(place->flags & PLACE_ENTRY)) {
		thread->has_unseen_coroutines = true;
	}
	if (next && next->count && thread->has_unseen_coroutines) {
		next->count = 1;
		next->frames->return_address = 0;
	}
	if (top->return_address && caller_depth)
		park(thread, caller_depth, top->return_address);
	traced_thread_end_segment(thread, CALL_SUSPENDED);
	return next && unpark(thread, next);
}

void nonlocal_forget(struct traced_thread *thread)
{
	g_clear_pointer(&thread->jump_buffers, g_array_unref);
	g_clear_pointer(&thread->parked, g_hash_table_unref);
	thread->has_unseen_coroutines = false;
}
