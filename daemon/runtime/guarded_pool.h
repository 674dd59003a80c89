/* Pools of threads for work on other processes' files. A thread that gets stuck on a dead mount is
 * left to wait for it, and others are started in its place.
 */
#pragma once

#include "daemon/runtime/pulse.h"

struct guarded_pool;

struct guarded_pool_task {
	GFunc run;
	int threads;
	GCompareDataFunc compare; /* NULL for first come, first served */
};

/* One pool for each of @tasks, which must outlive it. The threads share descriptors only with each
 * other, apart from @shared_fd.
 */
struct guarded_pool *guarded_pool_new(const struct guarded_pool_task *tasks, int count,
				      void *context, int shared_fd);
/* Finish all work. Returns false, and frees nothing, if a thread is stuck. */
bool guarded_pool_finish(struct guarded_pool *guarded);

void guarded_pool_push(struct guarded_pool *guarded, unsigned task, void *data);

/* From now on the calling thread waits in this way, on behalf of @subject. */
void guarded_pool_expect(struct guarded_pool *guarded, enum awaited awaited, const void *subject);
bool guarded_pool_is_stuck_on(struct guarded_pool *guarded, const void *subject);
