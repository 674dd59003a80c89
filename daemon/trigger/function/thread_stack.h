/* Another process's thread: where it is, and what its stack holds. It is never stopped or
 * signalled. Any of this waits if the process is stuck on a dead mount, so call it in a guarded
 * call.
 */
#pragma once

#include "daemon/capture/stacks/stack_copy.h"

struct thread_stack {
	int pid, tid;
	int memory;

	/* Set by thread_stack_locate(). */
	uint64_t sp, pc;
	bool has_registers; /* without BPF, only a thread that was running has */
	uint64_t fp, lr;    /* if so; x86-64 has no lr */
	struct stack_copy *copy;
};

/* Returns NULL with errno ESRCH if the thread has ended, or else with the cause. */
struct thread_stack *thread_stack_open(int pid, int tid);
void thread_stack_free(struct thread_stack *stack);
DEFINE_AUTO(thread_stack)

/* Fails with errno ESRCH if it has ended, and ETIMEDOUT if it cannot be caught. */
bool thread_stack_locate(struct thread_stack *stack);

/* From the copy if it is there, else as it is now. Returns how many bytes were readable. */
size_t thread_stack_read(const struct thread_stack *stack, uint64_t address, void *to, size_t size);
/* The same for one word, which is 0 if it is unreadable. */
uint64_t thread_stack_word(const struct thread_stack *stack, uint64_t address);

/* Are @address and the stack pointer in one mapping, which was made to be a single stack? */
bool thread_stack_holds(const struct thread_stack *stack, uint64_t address);

/* @address without the signature of pointer authentication. */
static inline uint64_t code_address(uint64_t address)
{
#ifdef __aarch64__
	return address & ((UINT64_C(1) << 48) - 1);
#else
	return address;
#endif
}
