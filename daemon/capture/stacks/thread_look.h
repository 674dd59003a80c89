/* What the BPF programs tell the daemon of a thread and its stack. Both compile this file. */
#pragma once

#include <linux/types.h>

/* As many as the start of struct pt_regs has on arm64. */
#define LOOK_REGISTERS 34
#define STACK_PIECE_SIZE 1024
/* The top of a thread's own stack tells nothing of a stack that is further away than this. */
#define LARGEST_STACK (64 << 20)

enum look_occasion {
	LOOK_FROM_OUTSIDE,
	LOOK_AT_SIGNAL,	 /* it takes a signal that matters */
	LOOK_AT_END,	 /* it is ended with its process */
	LOOK_AT_REQUEST, /* it calls backtrail_trigger() */
};

enum look_flag {
	LOOK_ON_CPU = 1 << 0,
	LOOK_ASLEEP = 1 << 1,
	LOOK_KERNEL_THREAD = 1 << 2,
	LOOK_ENDING = 1 << 3,
	LOOK_DOOMED = 1 << 4,  /* SIGKILL is on its way to it */
	LOOK_REWOUND = 1 << 5, /* arm64 has set its pc back, to repeat the system call */
	LOOK_CUT = 1 << 6,     /* there is more of its stack than was copied */
	LOOK_SENT_BY_SELF = 1 << 7,
	LOOK_HAS_FAULT = 1 << 8,     /* its signal came with an address */
	LOOK_FEW_REGISTERS = 1 << 9, /* as /proc tells them */
};

/* How glibc's pthread_mutex_t starts, on both architectures. */
struct mutex_start {
	__u32 lock, count;
	__s32 owner;
	__u32 users, kind;
};

/* Ids are those of the daemon's PID namespace. What is unknown is 0, unless it says otherwise. */
struct look_facts {
	__s64 at_ns; /* on the host's CLOCK_MONOTONIC */
	/* When it last got a CPU, and when at the latest it left that, on perf's clock. */
	__s64 arrived_ns, left_ns;
	__u64 switches;
	__u64 process_born_ns; /* tells apart the processes that had one id */
	__s32 pid, tid, inner_tid;
	__s32 cpu;     /* unless it is from outside */
	__u32 threads; /* of its process */
	__u32 occasion, flags;

	__u64 stack_top;
	__u64 handler_stack_top; /* if it is on the stack of sigaltstack() */

	__u64 first_argument;
	__s32 syscall;		  /* or -1 */
	struct mutex_start mutex; /* what the first argument of futex() points to */

	__s32 signal, signal_code;
	__u64 fault_address;
	__u64 fault_syndrome; /* ESR on arm64; on x86-64 the trap's number above its error code */
};

struct thread_look {
	struct look_facts facts;
	__u64 registers[LOOK_REGISTERS]; /* as struct user_regs_struct has them */
};

/* The ring `stacks` has these two kinds of record. A thread's pieces come before its look. */
enum stack_record_kind { RECORD_PIECE, RECORD_LOOK };

/* Its bytes follow. */
struct stack_piece {
	__u32 kind;
	__s32 tid;
	__s64 at_ns; /* of the look */
	__u64 address;
};

struct look_record {
	__u32 kind, padding;
	struct thread_look look;
};

/* The places in the map `settings`. Sets of signals have bit N - 1 for signal N. */
enum program_setting {
	SETTING_PID_NAMESPACE,	 /* its inode */
	SETTING_FAULT_SIGNALS,	 /* those that are faults if they are handled */
	SETTING_WATCHED_SIGNALS, /* those that fire a rule though they may be no crash */
	SETTING_LOST_ENDS,	 /* counts the deaths and exits that found no room */
	SETTING_SPENT_UNTIL_NS,	 /* limits the stacks that any process can ask for */
	N_PROGRAM_SETTINGS
};
