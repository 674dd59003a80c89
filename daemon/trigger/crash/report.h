/* What the BPF program in reporter.bpf.c tells the daemon. Both compile this file. */
#pragma once

#include <linux/types.h>

/* A process that ends this soon after a fault is taken to have ended because of it. */
#define FAULT_LIFETIME_NS 30000000000LL

#define REPORT_NAME_SIZE 16
#define REPORT_CGROUP_SIZE 64

enum report_kind {
	REPORT_FAULT,	   /* a thread has just taken a signal that it may survive */
	REPORT_PAST_FAULT, /* it did so earlier, and that matters now */
	REPORT_DEATH,	   /* it takes a signal that ends its process */
	REPORT_EXIT,	   /* its process exits with an error after a fault */
};

enum report_flag {
	REPORT_SENT = 1 << 0,	      /* a process sent the signal; else an instruction caused it */
	REPORT_SENT_BY_SELF = 1 << 1, /* as abort() does */
	REPORT_IGNORED = 1 << 2,   /* by the kernel, as it does for a container's first process */
	REPORT_UNBLOCKED = 1 << 3, /* it can come again while its handler runs */
	REPORT_ROUTINE = 1 << 4,   /* the process has survived one at this instruction before */
};

/* Ids are those of the daemon's PID namespace, and times those of the host's CLOCK_MONOTONIC. */
struct report {
	__u32 kind, flags;
	__s64 at_ns;
	__s32 pid, tid, cpu;
	__s32 number; /* of the signal, or the exit status */

	/* Of a death or an exit: the fault that led to it, and another that may have. Each is given
	 * by its time, or 0.
	 */
	__s64 cause_ns, suspect_ns;

	__u64 program_inode;
	__u32 uid;
	char comm[REPORT_NAME_SIZE], process_comm[REPORT_NAME_SIZE];
	char cgroup[REPORT_CGROUP_SIZE]; /* the last part of its path */
};

/* A key of the map `ended_threads`, whose value is the thread's id in the daemon's namespace. */
struct inner_thread {
	__s32 pid;	 /* in the daemon's namespace */
	__s32 inner_tid; /* in its own */
};
