/* Waiting for what may never answer: a dead mount, or a process that is stuck on one.
 *
 * No call can be relied on to return from there, nor to be interrupted. So the work is done by a
 * thread that can be left behind.
 */
#pragma once

#include <time.h>

#include "common/base/util.h"

/* A thread that has had no CPU time for this long is taken to be stuck. */
#define STUCK_AFTER_US (2 * G_USEC_PER_SEC)
#define PULSE_INTERVAL_US (G_USEC_PER_SEC / 4)

struct pulse {
	clockid_t clock;
	struct timespec used;
	int64_t last_beat_us;
};

/* That of the calling thread, for another to check for as long as this one lives. */
struct pulse pulse_start(void);
bool pulse_has_stopped(struct pulse *pulse);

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

/* Give the calling thread, and those that it starts, descriptors of their own: at first the
 * standard ones and @kept, unless that is -1. Call it before opening what may be on a dead mount:
 * a worker that inherited such a file would wait for the mount as it closed it.
 */
void descriptors_detach(int kept);

/* A pool whose threads all start at once. Failing to start one is like running out of memory. */
GThreadPool *threads_start(GFunc work, void *context, int count);
