/* A panic or the goroutine's end leaves a call with no probe hit. Go keeps a chain of frame records
 * on both architectures, and that tells. The goroutine is never stopped, so it is read twice.
 */
#include "daemon/trigger/function/goroutine_check.h"

#include <errno.h>
#include <string.h>

#include "daemon/runtime/proc.h"
#include "daemon/runtime/thread.h"
#include "daemon/trigger/function/thread_stack.h"

#define WORD sizeof(uint64_t)
#define TRIES 3
#define MAX_RECORDS 65536
/* The thread's id in the runtime's `m`: at the first from Go 1.25 on, where earlier ones have 0. */
#define NEW_TID_OFFSET 64
#define OLD_TID_OFFSET 72

/* How the runtime's `g` starts. From Go 1.25 on, `saved` lacks the first of its last three. */
struct goroutine {
	uint64_t stack_bottom, stack_top, guards[2], panic, defer, machine;
	struct {
		uint64_t sp, pc, self, context, rest[3];
	} saved;
};

static bool is_on_stack(const struct goroutine *goroutine, uint64_t address)
{
	return address >= goroutine->stack_bottom && address < goroutine->stack_top;
}

static struct frame_registers saved_frame(const struct goroutine *goroutine)
{
	const uint64_t *rest = goroutine->saved.rest;
	const bool is_new = is_on_stack(goroutine, rest[1]);

	return (struct frame_registers){ goroutine->saved.pc, goroutine->saved.sp,
					 rest[is_new ? 1 : 2], rest[is_new ? 0 : 1] };
}

/* The runtime knows its threads by their ids in its own PID namespace. */
static bool locate_thread(struct thread_stack *stack, const struct goroutine *goroutine)
{
	const uint64_t inner_tid =
		thread_stack_word(stack, goroutine->machine + NEW_TID_OFFSET)
			?: thread_stack_word(stack, goroutine->machine + OLD_TID_OFFSET);

	stack->tid = proc_outer_tid(stack->pid, (int)inner_tid);
	return stack->tid > 0 && thread_stack_locate(stack);
}

/* On arm64 the innermost frame record lies just below the stack pointer. */
static struct stack_copy *copy_stack(const struct thread_stack *stack, const struct open_call *call,
				     const struct goroutine *goroutine)
{
	struct thread_look look = { .facts = { now_ns(), .pid = call->pid, .tid = call->tid,
					       .flags = LOOK_ASLEEP, .syscall = -1 } };
	struct frame_registers frame = saved_frame(goroutine);
	g_autofree uint8_t *bytes = NULL;
	struct stack_copy *copy;
	size_t size;

	if (stack->copy) {
		look.facts.flags = stack->copy->look.facts.flags & (LOOK_ON_CPU | LOOK_ASLEEP);
		look.facts.syscall = stack->copy->look.facts.syscall;
	}
	/* Otherwise its thread is working for it on another stack. */
	if (stack->copy && is_on_stack(goroutine, stack->sp))
		frame = look_frame(&stack->copy->look);
	if (!is_on_stack(goroutine, frame.sp))
		return NULL;
	look.facts.stack_top = goroutine->stack_top;
	look_set_frame(&look, frame);
	copy = stack_copy_new(&look);
	size = MIN(goroutine->stack_top - frame.sp, STACK_MAX_SIZE + WORD);
	bytes = g_malloc(size);
	stack_copy_add(copy, frame.sp, bytes, thread_stack_read(stack, frame.sp, bytes, size));
	return copy;
}

/* Look for the record just below that of the call's caller. */
static enum call_verdict judge(const struct thread_stack *stack, const struct open_call *call,
			       const struct function_shape *shape,
			       const struct goroutine *goroutine)
{
	const struct frame_registers frame = look_frame(&stack->copy->look);
	const uint64_t callers = goroutine->stack_top + call->fp;
	const uint64_t limit = is_on_stack(goroutine, callers) ? callers : goroutine->stack_top;
	uint64_t record = frame.fp;
	/* A function that it has called may have no record, or none yet. */
	bool owns_record =
		call_runs_at(call, shape, frame.pc) ||
		call_runs_at(call, shape, frame.lr ?: thread_stack_word(stack, frame.sp));

	if (frame.sp > goroutine->stack_top + call->sp)
		return CALL_WAS_LEFT;
	if (record >= limit || !is_on_stack(goroutine, record))
		return call_runs_at(call, shape, frame.pc) ? CALL_GOES_ON
		       : record				   ? CALL_WAS_LEFT
							   : CALL_UNREADABLE;
	for (unsigned i = 0; i < MAX_RECORDS; i++) {
		const uint64_t next = thread_stack_word(stack, record);
		const uint64_t returns_to = thread_stack_word(stack, record + WORD);
		const bool returns_into_call = call_runs_at(call, shape, returns_to);

		if (next >= limit || next <= record)
			return returns_into_call ||
					       (owns_record && returns_to == call->return_address)
				       ? CALL_GOES_ON
				       : CALL_WAS_LEFT;
		owns_record = returns_into_call;
		record = next;
	}
	return CALL_UNREADABLE;
}

static bool read_goroutine(const struct thread_stack *stack, const struct open_call *call,
			   struct goroutine *ret_goroutine)
{
	return thread_stack_read(stack, call->goroutine, ret_goroutine, sizeof(*ret_goroutine)) ==
	       sizeof(*ret_goroutine);
}

static bool has_ended(const struct open_call *call, const struct function_shape *shape,
		      const struct goroutine *goroutine)
{
	return !goroutine->stack_top ||
	       (!goroutine->machine &&
		goroutine->saved.pc - call->bias - shape->goroutine_end.start <
			shape->goroutine_end.size);
}

/* One that runs keeps saving its place, and has not moved for that. */
static bool has_moved(const struct goroutine *before, const struct goroutine *after)
{
	return before->stack_top != after->stack_top || before->machine != after->machine ||
	       (!before->machine &&
		memcmp(&before->saved, &after->saved, sizeof(after->saved)) != 0);
}

static enum call_verdict check_once(struct open_call *call, const struct function_shape *shape)
{
	AUTO(thread_stack) struct thread_stack *stack = thread_stack_open(call->pid, call->pid);
	struct goroutine goroutine, later;
	struct stack_copy *copy;
	enum call_verdict verdict;

	if (!stack || !read_goroutine(stack, call, &goroutine))
		return !stack && errno == ESRCH ? CALL_WAS_LEFT : CALL_UNREADABLE;
	if (has_ended(call, shape, &goroutine))
		return CALL_WAS_LEFT;
	if (goroutine.machine && !locate_thread(stack, &goroutine))
		return CALL_UNLOCATED;
	if (!(copy = copy_stack(stack, call, &goroutine)))
		return CALL_UNLOCATED;
	stack_copy_free(stack->copy);
	stack->copy = copy;
	verdict = judge(stack, call, shape, &goroutine);
	if (!read_goroutine(stack, call, &later) || has_moved(&goroutine, &later))
		return CALL_UNLOCATED;
	call->stack = stack_copy_ref(copy);
	return verdict;
}

enum call_verdict goroutine_check(struct open_call *call, const struct function_shape *shape)
{
	enum call_verdict verdict = CALL_UNLOCATED;

	for (unsigned i = 0; i < TRIES && verdict == CALL_UNLOCATED; i++)
		verdict = check_once(call, shape);
	return verdict;
}
