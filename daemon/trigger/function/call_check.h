/* Whether a call whose end was not seen is still going on, judged by its thread's stack. An
 * exception, longjmp, the thread's end and a jump to another file all leave it with no probe hit.
 */
#pragma once

#include "common/base/util.h"
#include "common/cli/function_reply.h"
#include "daemon/capture/stacks/stack_copy.h"

/* Frames that are closer than this are on one stack, since no usable stack is so small. */
#define SAME_STACK_DISTANCE (12 * KIB)

struct open_call {
	int pid, tid, cpu;
	int64_t entered_ns;
	uint64_t sp, fp, return_address; /* at its entry */
	uint64_t bias;			 /* where its file is, less where that was linked for */
	bool has_jumped;		 /* it may have gone on in code without probes */
	struct stack_copy *stack;	 /* of its thread, once it has been checked; or NULL */
	/* Or 0. Otherwise `tid` stands for it, and `sp` and `fp` count from the top of its stack.
	 */
	uint64_t goroutine;
};

enum call_verdict {
	CALL_GOES_ON,
	CALL_WAS_LEFT,
	/* Unsure: */
	CALL_IS_PARKED, /* on a stack that its thread is not using, and may never come back to */
	CALL_UNREADABLE,
	CALL_UNLOCATED,
	CALL_AMBIGUOUS,
	N_CALL_VERDICTS
};

/* On the stack thread. It blocks, for a quarter of a second at most. It sets the `stack` of @call,
 * which the caller frees. */
enum call_verdict call_check(struct open_call *call, const struct function_shape *shape);

/* Is @address in the code that @call may run? */
bool call_runs_at(const struct open_call *call, const struct function_shape *shape,
		  uint64_t address);
