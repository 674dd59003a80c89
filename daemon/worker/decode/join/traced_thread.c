#include "daemon/worker/decode/join/traced_thread.h"

#include "daemon/worker/decode/join/nonlocal.h"
#include "daemon/worker/decode/join/wrap.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"

struct traced_thread *traced_thread_new(struct stack_world *world, int tid,
					const struct history_thread *known,
					const struct stream *home)
{
	struct traced_thread *thread = g_new0(struct traced_thread, 1);

	thread->tid = tid;
	thread->known = known;
	thread->home = home;
	thread->first_ns = NO_TIME;
	thread->gaps = g_array_new(false, false, sizeof(struct open_gap));
	thread->slices = g_array_new(false, false, sizeof(struct thread_slice));
	thread->link.taken = taken_stacks_find(world->source->stacks, tid, known);
	thread->link.row = -1;
	stack_init(&thread->stack, world);
	return thread;
}

void traced_thread_free(struct traced_thread *thread)
{
	nonlocal_forget(thread);
	wrap_release(thread);
	stack_clear(&thread->stack);
	g_array_unref(thread->gaps);
	g_array_unref(thread->slices);
	g_free(thread);
}

static int64_t known_time(const struct traced_thread *thread)
{
	return thread->stack.timed ? thread->stack.now.ns : NO_TIME;
}

void traced_thread_open_gap(struct traced_thread *thread, enum gap_reason reason, uint64_t address,
			    const struct function *function)
{
	const struct open_gap gap = {
		.stream = thread->piece->stream->id,
		.from_ns = known_time(thread),
		.until_ns = NO_TIME,
		.address = address,
		.at_instruction = thread->stack.now.instruction,
		.next_row = rows_next(&thread->stack.rows),
		.image = function ? function->image : NULL,
		.reason = reason,
	};

	if (thread->gap_is_open &&
	    g_array_index(thread->gaps, struct open_gap, thread->gaps->len - 1).reason == reason)
		return;
	traced_thread_close_gap(thread);
	g_array_append_val(thread->gaps, gap);
	thread->gap_is_open = true;
	/* A gap before the segment's first row also lies before the callers that it reveals. */
	if (!thread->stack.depth)
		thread->segment_first_gap = thread->gaps->len;
}

void traced_thread_close_gap(struct traced_thread *thread)
{
	if (thread->gap_is_open)
		g_array_index(thread->gaps, struct open_gap, thread->gaps->len - 1).until_ns =
			known_time(thread);
	thread->gap_is_open = false;
}

void traced_thread_renumber(struct traced_thread *thread, int64_t first, unsigned first_gap,
			    int64_t count)
{
	if (thread->link.row >= first)
		thread->link.row += count;
	for (unsigned i = first_gap; count && i < thread->gaps->len; i++)
		g_array_index(thread->gaps, struct open_gap, i).next_row += count;
}

/* With @hold, its open calls may yet turn out to go on in the next segment. */
static void end_segment(struct traced_thread *thread, uint32_t flags, bool hold)
{
	struct stack *stack = &thread->stack;
	const int64_t start = stack->rows.segment_start;
	struct held_segment *held;

	if (!stack->depth)
		return;
	stack_link_settle(&thread->link, stack);
	held = hold ? wrap_hold(thread) : NULL;
	stack_pop_to(stack, 0, flags);
	if (!thread->held || !wrap_bridge(thread, flags, held)) {
		wrap_release(thread);
		if (held)
			wrap_keep(thread, held);
		else
			traced_thread_renumber(thread, start, thread->segment_first_gap,
					       rows_end_segment(&stack->rows));
	}
	tally_settle(&stack->tally);
	g_array_set_size(stack->callers, 0);
	thread->segment_first_gap = thread->gaps->len;
}

void traced_thread_end_segment(struct traced_thread *thread, uint32_t flags)
{
	end_segment(thread, flags, false);
}

void traced_thread_lose_track(struct traced_thread *thread, enum gap_reason reason,
			      enum gap_scope scope, uint64_t address,
			      const struct function *function)
{
	uint32_t kept = scope == SCOPE_KERNEL ? stack_kernel_entry(&thread->stack) : 0;

	if (kept) {
		stack_pop_to(&thread->stack, kept, CALL_NO_EXIT);
	} else {
		end_segment(thread, CALL_NO_EXIT, reason == GAP_WRAP);
		nonlocal_forget(thread);
	}
	traced_thread_open_gap(thread, reason, address, function);
	thread->left_at = LEFT_AT_UNKNOWN;
}

void traced_thread_add_slice(struct traced_thread *thread, uint64_t skipped, uint64_t instructions,
			     int64_t from_ns)
{
	GArray *slices = thread->slices;
	struct thread_slice *last =
		slices->len ? &g_array_index(slices, struct thread_slice, slices->len - 1) : NULL;
	const struct thread_slice slice = {
		thread->piece, skipped, thread->stack.now.instruction - instructions,
		instructions,  from_ns, known_time(thread),
	};

	if (last && last->piece == slice.piece && last->skipped + last->instructions == skipped) {
		last->instructions += instructions;
		last->until_ns = slice.until_ns;
	} else if (instructions) {
		g_array_append_val(slices, slice);
	}
}
