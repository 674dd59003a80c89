/* The daemon's defence against what may never answer: a dead mount, or a process stuck on one.
 *
 * No call can be relied on to return from there, nor to be interrupted. So another thread checks
 * the pulse of the one that does the work, and leaves it behind when that stops. guarded_call.h
 * does so for a caller that needs the result, and guarded_pool.h for a queue of work.
 */
#pragma once

#include <time.h>

#include "common/base/util.h"

#define PULSE_INTERVAL_US (G_USEC_PER_SEC / 4)

/* What a thread waits for decides when it counts as stuck. */
enum awaited {
	WAIT_OWN,     /* never */
	WAIT_FOREIGN, /* when it has had no CPU time for a while, or at the deadline */
	WAIT_MIXED,   /* our own disk may be what is slow: only at the deadline */
};

struct pulse {
	enum awaited awaited;
	int64_t deadline_us; /* of g_get_monotonic_time(), or 0 for none */
	clockid_t clock;
	struct timespec used;
	int64_t last_beat_us;
};

/* That of the calling thread, for another to check for as long as this one lives. */
struct pulse pulse_start(enum awaited awaited, int64_t deadline_us);
bool pulse_has_stopped(struct pulse *pulse);

/* Give the calling thread, and those that it starts, descriptors of their own: at first the
 * standard ones and @kept, unless that is -1. Call it before opening what may be on a dead mount:
 * a worker that inherited such a file would wait for the mount as it closed it.
 */
void descriptors_detach(int kept);

/* A pool whose threads all start at once. Failing to start one is like running out of memory. */
GThreadPool *threads_start(GFunc work, void *context, int count);
