/* What sleeps.bpf.c and the daemon share. Times are those of now_ns(), and ids those of the
 * daemon's PID namespace.
 */
#pragma once

#include <linux/types.h>

/* Sleeps are kept by tier, so that many short ones cannot displace a long one. */
#define N_WAIT_TIERS 3
#define SHORTEST_WAIT_NS 10000000LL
#define TIER_RATIO 10

#define N_SLOT_HINTS 8192
#define NO_SLOT 0xffffffffU

#define SLEEP_KERNEL_FRAMES 24
#define SLEEP_USER_FRAMES 64
/* Enough to get past a buffer for a path. The waits of the lowest tier are many, and keep less. */
#define SLEEP_STACK_SIZE 7168
#define SHORT_WAIT_STACK_SIZE 3072

static inline __s64 tier_shortest_ns(unsigned tier)
{
	return SHORTEST_WAIT_NS * (tier > 0 ? TIER_RATIO : 1) * (tier > 1 ? TIER_RATIO : 1);
}

static inline unsigned wait_tier(__s64 length_ns)
{
	return length_ns >= tier_shortest_ns(2) ? 2 : length_ns >= tier_shortest_ns(1) ? 1 : 0;
}

struct sleep_settings {
	__u32 pid_namespace, own_pid;
	__u32 wants_kernel_frames, is_arm64;
};

/* When a sleep was last left out. */
struct sleep_losses {
	__s64 no_room_ns[N_WAIT_TIERS]; /* in the ring, as it ended */
	__s64 too_many_threads_ns;	/* as it began */
};

/* A thread that has slept. */
struct sleeper {
	__u64 task;    /* its address; 0 if this slot is free */
	__s64 from_ns; /* 0 while it does not sleep */
	__u64 run_ns;  /* its CPU time until then */
	__s32 pid, tid, host_tid;
	__s16 system_call;
	__u16 was_woken; /* since it last got a CPU */
	/* A bit for each place at which it has slept since then. */
	__s64 places_since_ns;
	__u64 places;
	__u32 stack_slot;
	__u32 asked_for_stack; /* when, in units of about a second */
};

/* A thread's user stack as it last went to sleep. The sizes are in bytes. */
struct sleep_stack {
	__s64 from_ns;
	__u64 sp, fp, lr;
	__u32 frames_size, words_size, is_brief, padding;
	__u64 frames[SLEEP_USER_FRAMES];
	__u64 words[SLEEP_STACK_SIZE / 8];
};

/* In the ring it may end with the last of the words that its stack uses. */
struct sleep_record {
	struct sleeper sleeper;
	__s64 until_ns;	 /* 0 if it still sleeps */
	__s32 waker_tid; /* 0 if no thread woke it */
	__u32 kernel_frames_size;
	__u64 kernel_frames[SLEEP_KERNEL_FRAMES];
	struct sleep_stack stack; /* of this sleep only if it has the same from_ns */
};
