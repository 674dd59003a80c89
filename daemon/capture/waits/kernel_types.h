/* The parts of the kernel's structures that sleeps.bpf.c reads. libbpf finds each member by its
 * name in the running kernel. Each further type that a read starts from makes loading slower.
 */
#pragma once

#include <linux/types.h>

#define TASK_RUNNING 0
#define TASK_DEAD 0x80
#define TASK_WAKING 0x200
#define PF_KTHREAD 0x00200000
#define HOST_PID_NAMESPACE 0xeffffffcU
#define MAX_NAMESPACE_DEPTH 32
#define X86_USER32_CS 0x23
#define ARM64_MODE32 0x10
/* Of the preemption count, in each of its layouts: a soft interrupt is being served, or a hard one.
 */
#define IN_INTERRUPT 0xffff0100U

/* These two start as the registers of ptrace do, which never change. */
struct x86_registers {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	__s64 system_call;
	__u64 ip;
	__u16 cs;
	__u64 flags, sp;
};

struct arm64_last_registers {
	__u64 fp, lr, sp, pc, pstate, first_argument;
	__s32 system_call;
};
#define ARM64_LAST_REGISTERS_AT (29 * 8)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned level;
	struct upid numbers[1];
};

struct thread_info {
	__u64 preempt_count; /* on arm64 only */
};

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct task_struct {
	struct sched_entity se;
	struct thread_info thread_info;
	unsigned __state, flags;
	void *stack;
	int pid, tgid;
	char comm[16];
	struct task_struct *group_leader;
	struct pid *thread_pid;
};

#pragma clang attribute pop
