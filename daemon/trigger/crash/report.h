/* What the BPF program in reporter.bpf.c tells the daemon. Both compile this file. */
#pragma once

#include <linux/types.h>

/* A process that ends this soon after a fault is taken to have ended because of it. */
#define FAULT_LIFETIME_NS 30000000000LL

#define REPORT_MAX_FRAMES 127
#define REPORT_NAME_SIZE 16
#define REPORT_CGROUP_SIZE 64
/* With this much stack a report fits, as a thread's storage, in 4 KiB of the kernel's. */
#define SHORT_STACK_SIZE 2560
#define LONG_STACK_SIZE 32768

enum report_kind {
	REPORT_FAULT,	   /* a thread has just taken a signal that it may survive */
	REPORT_PAST_FAULT, /* it did so earlier, and that matters now */
	REPORT_DEATH,	   /* it takes a signal that ends its process */
	REPORT_EXIT,	   /* its process exits with an error after a fault; there is no stack */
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

	__u32 frames_size, stack_size; /* in bytes */
	__u64 pc, sp, fp, lr;
	__u64 word_below_sp;
	__u64 frames[REPORT_MAX_FRAMES];
	__u64 stack[SHORT_STACK_SIZE / sizeof(__u64)];
};

struct long_report {
	struct report report;
	__u8 more_stack[LONG_STACK_SIZE - SHORT_STACK_SIZE];
};

/* The places in the map `settings`. */
enum reporter_setting {
	SETTING_PID_NAMESPACE, /* its inode */
	SETTING_FAULT_SIGNALS, /* those that are faults if they are handled; bit N - 1 for signal N
				*/
	SETTING_LOST_ENDS,     /* counts the deaths and exits that found no room */
	N_REPORTER_SETTINGS
};

/* A key of the map `ended_threads`, whose value is the thread's id in the daemon's namespace. */
struct inner_thread {
	__s32 pid;	 /* in the daemon's namespace */
	__s32 inner_tid; /* in its own */
};
