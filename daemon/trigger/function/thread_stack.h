/* Another process's thread: where it is, and what its stack holds. It is never stopped or
 * signalled.
 *
 * The kernel tells a sleeping thread's stack pointer and program counter. One that runs is caught
 * by a single perf sample, which adds its frame pointer and link register. Any of this waits if the
 * process is stuck on a dead mount, so call it in a guarded call.
 */
#pragma once

#include "common/base/util.h"

struct thread_stack {
	int tid;
	int memory;

	/* Set by thread_stack_locate(). */
	uint64_t sp, pc;
	bool was_running;
	uint64_t fp, lr;  /* if it was running; x86-64 has no lr */
	GByteArray *copy; /* from sp upwards, as it was at that moment */
};

/* Returns NULL with errno ESRCH if the thread has ended, or else with the cause. */
struct thread_stack *thread_stack_open(int pid, int tid);
void thread_stack_free(struct thread_stack *stack);
DEFINE_AUTO(thread_stack)

/* Fails with errno ESRCH if it has ended, and ETIMEDOUT if it waits for a CPU until @deadline. */
bool thread_stack_locate(struct thread_stack *stack, int64_t deadline);

/* From the copy if it is there, else as it is now. Returns how many bytes were readable. */
size_t thread_stack_read(const struct thread_stack *stack, uint64_t address, void *to, size_t size);
/* The same for one word, which is 0 if it is unreadable. */
uint64_t thread_stack_word(const struct thread_stack *stack, uint64_t address);

struct address_range {
	uint64_t start, end;
};

/* The process's executable mappings, in order, as struct address_range. */
GArray *thread_stack_code(const struct thread_stack *stack);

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
