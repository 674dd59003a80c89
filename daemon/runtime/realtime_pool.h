/* Real-time threads that share a list of short jobs with their leader.
 *
 * Each takes the next job that is left, so the leader never waits for one that is slow to wake: at
 * worst it does all the work itself.
 */
#pragma once

#include "daemon/runtime/thread.h"

struct realtime_pool;

/* It has no threads yet. */
struct realtime_pool *realtime_pool_new(GError **error);
/* On the main thread, when the leader has ended. */
void realtime_pool_free(struct realtime_pool *pool);

/* From one thread, which may block: have enough threads for work on @cpus CPUs, if they can be had.
 */
void realtime_pool_prepare(struct realtime_pool *pool, unsigned cpus);

/* On the leader: run @work on each of @items, beginning them in order, and return when all are
 * done. The work may use thread_visit().
 */
void realtime_pool_run(struct realtime_pool *pool, job_fn *work, void *const *items,
		       unsigned count);

/* As thread_rescue(). */
void realtime_pool_rescue(struct realtime_pool *pool);
