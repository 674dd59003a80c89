/* The parts of the kernel's structures that the BPF programs read. libbpf finds each member by its
 * name in the running kernel, so neither their order nor what is left out matters.
 */
#pragma once

#include <linux/types.h>

/* These numbers and `struct signal_origin` are the same on arm64 and x86-64. */
#define SIGHUP 1
#define SIGINT 2
#define SIGABRT 6
#define SIGKILL 9
#define SIGTERM 15
#define SIGSYS 31
#define SI_KERNEL 0x80
#define EINTR 4
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516
#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000
#define SIG_DFL 0
#define SIG_IGN 1
#define SA_NODEFER 0x40000000
#define SIGNAL_UNKILLABLE 0x40
#define TRACE_SIGNAL_DELIVERED 0
#define TRACE_SIGNAL_IGNORED 1
#define MAX_NAMESPACE_DEPTH 32

/* How a siginfo starts. */
struct signal_origin {
	int signo, error, code, padding;
	union {
		int sender;
		__u64 address;
	};
	int syscall;
};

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

typedef struct {
	__u32 val;
} kuid_t;

struct user_namespace {
	struct user_namespace *parent;
	int level;
	kuid_t owner;
};

struct cred {
	kuid_t uid;
	struct user_namespace *user_ns;
};

struct inode {
	unsigned long i_ino;
};

struct file {
	struct inode *f_inode;
};

struct mm_struct {
	struct file *exe_file;
	unsigned long start_stack;
};

struct kernfs_node {
	const char *name;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct signal_struct {
	unsigned flags;
	int nr_threads, group_exit_code;
};

struct sigaction {
	void (*sa_handler)(int);
	unsigned long sa_flags;
};

struct k_sigaction {
	struct sigaction sa;
};

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct sigpending {
	sigset_t signal;
};

struct rq {
	__u64 clock, clock_task;
};

struct cfs_rq {
	struct rq *rq;
};

struct sched_entity {
	__u64 exec_start;
	struct cfs_rq *cfs_rq;
};

struct sched_info {
	unsigned long long last_arrival;
};

struct thread_struct {
	int differs_by_architecture;
};

struct thread_struct___x86 {
	unsigned long fsbase, trap_nr, error_code;
};

struct thread_struct___arm64 {
	struct {
		unsigned long tp_value;
	} uw;
	unsigned long fault_code;
};

struct task_struct {
	unsigned __state, flags; /* NOLINT(bugprone-reserved-identifier) */
	int on_cpu;
	unsigned long nvcsw, nivcsw;
	struct sched_entity se;
	struct sched_info sched_info;
	struct thread_struct thread;
	struct sigpending pending;
	__u64 start_time;
	__u64 self_exec_id;
	sigset_t blocked;
	int pid, tgid, exit_code;
	char comm[16];
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct mm_struct *mm;
	const struct cred *cred;
	struct css_set *cgroups;
	unsigned long sas_ss_sp, sas_ss_size;
};

struct pt_regs___x86 {
	unsigned long ip, sp, ax, di, orig_ax;
};

struct pt_regs___arm64 {
	__u64 regs[31], sp, pc, orig_x0;
	__s32 syscallno;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop
