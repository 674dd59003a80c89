/* Where the decoder runs, so that its own trace displaces little. Runs on the freeze thread.
 *
 * CPUs that are not traced are best. Otherwise it gets a few of the traced ones, which the kernel
 * pauses while it runs. An older kernel cannot: then it overwrites only those CPUs' TRBEs, and on
 * an ETR their trace is turned off once a quarter of the ring has been written.
 */
#pragma once

#include "daemon/capture/coresight/group.h"

struct worker_room {
	GPtrArray *groups;
	struct timer timer;
	struct worker_stay stay; /* without CPUs unless it is on traced ones */
};

void worker_room_init(struct worker_room *room, GPtrArray *groups);
void worker_room_clear(struct worker_room *room);

/* Narrow the CPUs that the worker may use to those that it should. @avoided may be -1. */
void worker_room_enter(struct worker_room *room, struct worker_stay *stay, int avoided);
void worker_room_leave(struct worker_room *room);
