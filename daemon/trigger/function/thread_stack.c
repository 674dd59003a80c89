#include "daemon/trigger/function/thread_stack.h"

#include <errno.h>
#include <string.h>

#include "daemon/capture/stacks/live_stacks.h"
#include "daemon/capture/stacks/process_memory.h"

#define MAX_GUARD_SIZE MIB

struct thread_stack *thread_stack_open(int pid, int tid)
{
	const struct thread_stack stack = { pid, tid, .memory = process_memory_open(pid, tid) };

	if (stack.memory >= 0)
		return g_memdup2(&stack, sizeof(stack));
	if (errno == ENOENT && pid > 0)
		errno = ESRCH;
	return NULL;
}

void thread_stack_free(struct thread_stack *stack)
{
	close_fd(&stack->memory);
	stack_copy_free(stack->copy);
	g_free(stack);
}

bool thread_stack_locate(struct thread_stack *stack)
{
	g_autoptr(GHashTable) copies = stack_table_new();
	struct frame_registers frame;
	struct stack_copy *copy;

	live_stacks_take(stack->pid, stack->tid, true, copies);
	copy = stack_table_find(copies, stack->tid);
	if (!copy || copy->missing) {
		errno = !copy || strcmp(copy->missing, MISSING_ENDED) == 0 ? ESRCH : ETIMEDOUT;
		return false;
	}
	frame = look_frame(&copy->look);
	stack->copy = stack_copy_ref(copy);
	stack->sp = frame.sp;
	stack->pc = frame.pc;
	stack->fp = frame.fp;
	stack->lr = frame.lr;
	stack->has_registers = !(copy->look.facts.flags & LOOK_FEW_REGISTERS);
	return true;
}

size_t thread_stack_read(const struct thread_stack *stack, uint64_t address, void *to, size_t size)
{
	const size_t copied = stack->copy ? stack_copy_read(stack->copy, address, to, size) : 0;

	return copied == size ? size
			      : copied + process_memory_read(stack->memory, address + copied,
							     (char *)to + copied, size - copied);
}

uint64_t thread_stack_word(const struct thread_stack *stack, uint64_t address)
{
	uint64_t word;

	return thread_stack_read(stack, address, &word, sizeof(word)) == sizeof(word) ? word : 0;
}

/* Any but the first thread's is known by the guard pages below it. */
bool thread_stack_holds(const struct thread_stack *stack, uint64_t address)
{
	g_autoptr(GArray) mappings = process_mappings(stack->tid);
	const struct mapped_range *own = mapped_range_at(mappings, stack->sp);
	const struct mapped_range *below = own ? mapped_range_at(mappings, own->start - 1) : NULL;

	return own && own == mapped_range_at(mappings, address) &&
	       (own->is_first_stack ||
		(below && below->is_guard && below->end - below->start <= MAX_GUARD_SIZE));
}
