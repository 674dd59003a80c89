/* The parts of the kernel's structures that the BPF program reads. libbpf finds each member by its
 * name in the running kernel, so neither their order nor what is left out matters.
 */
#pragma once

#include <linux/types.h>

/* These numbers and `struct signal_origin` are the same on arm64 and x86-64. */
#define SIGHUP 1
#define SIGINT 2
#define SIGABRT 6
#define SIGTERM 15
#define SIG_DFL 0
#define SIG_IGN 1
#define SA_NODEFER 0x40000000
#define SIGNAL_UNKILLABLE 0x40
#define TRACE_SIGNAL_IGNORED 1
#define MAX_NAMESPACE_DEPTH 32
#define X86_USER32_CS 0x23
#define ARM64_MODE32 0x10

/* How a siginfo starts. */
struct signal_origin {
	int signo, error, code, padding, sender;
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

struct task_struct {
	__u64 self_exec_id;
	sigset_t blocked;
	int tgid, exit_code;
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
	unsigned long ip, sp, bp, cs;
};

struct pt_regs___arm64 {
	__u64 regs[31], sp, pc, pstate;
};

#pragma clang attribute pop
