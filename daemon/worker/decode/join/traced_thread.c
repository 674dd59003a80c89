#include "daemon/worker/decode/join/traced_thread.h"

#include "daemon/worker/decode/join/nonlocal.h"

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
	stack_init(&thread->stack, world);
	return thread;
}

void traced_thread_free(struct traced_thread *thread)
{
	nonlocal_forget(thread);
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
}

void traced_thread_close_gap(struct traced_thread *thread)
{
	if (thread->gap_is_open)
		g_array_index(thread->gaps, struct open_gap, thread->gaps->len - 1).until_ns =
			known_time(thread);
	thread->gap_is_open = false;
}

/* A gap before the segment's first row also lies before the callers that it revealed. */
void traced_thread_end_segment(struct traced_thread *thread, uint32_t flags)
{
	int64_t start = thread->stack.rows.segment_start;
	int64_t revealed = stack_end_segment(&thread->stack, flags);

	for (; thread->segment_first_gap < thread->gaps->len; thread->segment_first_gap++) {
		struct open_gap *gap =
			&g_array_index(thread->gaps, struct open_gap, thread->segment_first_gap);

		if (gap->next_row > start)
			gap->next_row += revealed;
	}
}

void traced_thread_lose_track(struct traced_thread *thread, enum gap_reason reason,
			      enum gap_scope scope, uint64_t address,
			      const struct function *function)
{
	uint32_t kept = scope == SCOPE_KERNEL ? stack_kernel_entry(&thread->stack) : 0;

	if (kept) {
		stack_pop_to(&thread->stack, kept, CALL_NO_EXIT);
	} else {
		traced_thread_end_segment(thread, CALL_NO_EXIT);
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
