/* Finds calls that outlast a threshold, from hits at a function's entries and exits. It lives on
 * the freeze thread.
 *
 * A call is known by its process and its stack pointer, so it may yield, and end on another thread.
 * Go moves its stacks, so there it is known by its goroutine and its depth.
 * One that is still open at its deadline is slow only if the stack thread finds it on its stack. Of
 * recursive calls only the outermost is reported.
 */
#pragma once

#include "daemon/trigger/function/call_check.h"
#include "daemon/trigger/function/uprobe_event.h"
#include "daemon/trigger/probes.h"

struct slow_calls_owner {
	struct thread *thread;
	/* @verdict is never CALL_WAS_LEFT. */
	void (*found)(void *context, const struct open_call *call, enum call_verdict verdict);
	/* Asks for the hits so far to be handed over, and then for slow_calls_catch_up(). */
	job_fn *look;
	/* More calls are open than can be followed. */
	job_fn *overflowed;
	void *context;
};

struct slow_calls *slow_calls_new(int64_t threshold_ns, const struct function_shape *shape,
				  struct slow_calls_owner owner);
void slow_calls_free(struct slow_calls *calls);

/* Hits come in the order of time. Returns false for one that belongs to no call. */
bool slow_calls_take(struct slow_calls *calls, const struct probe_record *sample,
		     const struct uprobe_hit *hit, const struct probe_point *point);

/* A probe_reader's `caught_up`. */
int64_t slow_calls_catch_up(struct slow_calls *calls, int64_t now, bool lost);
