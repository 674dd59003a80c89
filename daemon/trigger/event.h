/* Something that a rule's source saw. */
#pragma once

#include "daemon/capture/stacks/process_stacks.h"
#include "daemon/trigger/program.h"

/* What the kernel told of a crash as it happened. All zeros where it told nothing. */
struct crash {
	struct program program;
	char comm[COMM_LENGTH + 1]; /* of the thread */
	int64_t fault_ns; /* the event's time, if the process lived on for a while after it */
};

/* Stands for a process in a reason, until its name has been looked up. */
#define PROCESS_MARK "\032"
#define MAX_PROCESS_MARKS 2

struct event {
	int pid, tid, cpu; /* -1 if none */
	int64_t at_ns;
	/* The reason. It is asked for only if it will be kept, and then after any freeze. */
	char *(*describe)(const struct event *event);
	const void *detail;
	/* The processes that the reason's last marks stand for. Earlier ones are somebody's text.
	 */
	unsigned n_marks;
	int marked[MAX_PROCESS_MARKS];

	int inner_tid;		       /* in place of `tid`: what the thread calls itself */
	uint64_t missed;	       /* further events of its process, that can only be counted */
	const struct program *program; /* once it has been looked up; or NULL */
	const struct crash *crash;     /* or NULL */
	struct stack_copy *stack;      /* of its thread, if its source has taken that; or NULL */
	struct process_stacks *stacks; /* if they were ordered before the trigger; or NULL */
};

/* An event that outlives its source's call. */
struct kept_event {
	struct event event;
	struct crash crash;
	struct program program;
	char *reason;
};

/* A `describe` for an event whose detail is its reason. */
char *describe_by_text(const struct event *event);

struct kept_event *event_keep(const struct event *event);
void kept_event_free(struct kept_event *kept);
DEFINE_AUTO(kept_event)
