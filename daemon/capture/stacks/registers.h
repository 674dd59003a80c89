/* What a look's registers mean on the architecture that the daemon runs on. */
#pragma once

#include "common/base/util.h"
#include "common/perf/stack_format.h"
#include "daemon/capture/stacks/thread_look.h"

#define SYSCALL_ARGUMENTS 6

/* The general registers, as a mask of perf's and as a count. */
#ifdef __aarch64__
#define STACK_MACHINE "aarch64"
#define SAMPLED_REGISTERS ((UINT64_C(1) << 33) - 1)
#define N_SAMPLED_REGISTERS 33
#else
#define STACK_MACHINE "x86_64"
#define SAMPLED_REGISTERS UINT64_C(0xff01ff)
#define N_SAMPLED_REGISTERS 17
#endif

/* 0 if unknown; x86-64 has no lr. */
struct frame_registers {
	uint64_t pc, sp, fp, lr;
};

struct frame_registers look_frame(const struct thread_look *look);
bool look_is_32_bit(const struct thread_look *look);
/* Of its system call. */
uint64_t look_argument(const struct thread_look *look, unsigned index);
enum fault_access look_fault_access(const struct thread_look *look);
/* In the order of their DWARF numbers. */
void look_list_registers(const struct thread_look *look, uint64_t ret_words[STACK_REGISTERS]);

void look_set_frame(struct thread_look *look, struct frame_registers frame);
void look_set_argument(struct thread_look *look, unsigned index, uint64_t value);
void look_set_sampled(struct thread_look *look, const uint64_t words[N_SAMPLED_REGISTERS]);
