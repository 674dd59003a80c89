/* Real-time threads that share a list of short jobs with their leader.
 *
 * Each takes the next job that is left, so the leader never waits for one that is slow to wake: at
 * worst it does all the work itself.
 */
#pragma once

#include "daemon/runtime/thread.h"

struct crew;

/* It has no threads yet. */
struct crew *crew_new(GError **error);
/* On the main thread, when the leader has ended. */
void crew_free(struct crew *crew);

/* From one thread, which may block: have enough threads for work on @cpus CPUs, if they can be had.
 */
void crew_prepare(struct crew *crew, unsigned cpus);

/* On the leader: run @work on each of @items, beginning them in order, and return when all are
 * done. The work may use thread_visit().
 */
void crew_run(struct crew *crew, job_fn *work, void *const *items, unsigned count);

/* As thread_rescue(). */
void crew_rescue(struct crew *crew);
