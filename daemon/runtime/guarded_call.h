/* Waiting for work that may get stuck: it is done by a thread that can be left behind. */
#pragma once

#include "daemon/runtime/pulse.h"

struct guarded_call {
	void (*run)(void *context);
	GDestroyNotify drop;
	void *context; /* holds all that `run` uses */
	/* A further guarded call for the same subject fails at once while this one is stuck. */
	const char *subject;
	int64_t deadline_us; /* of g_get_monotonic_time(), or 0 for none */
};

/* Returns false if it got stuck or ran out of time. The context is then no longer the caller's, and
 * is dropped now or when `run` returns.
 */
bool guarded_call_run(struct guarded_call call);
