/* Threads that run tasks in the order given. The thread that owns the pool is one of them: it runs
 * tasks while it waits, so a pool of one starts no thread. GThreadPool cannot do that.
 */
#pragma once

#include "common/base/util.h"

struct task {
	/* @worker is below the pool's size, and the same for all tasks on one thread. */
	void (*run)(struct task *task, unsigned worker);
	bool done;
};

struct pool;

/* @name is that of its threads. */
struct pool *pool_new(const char *name, unsigned size);
/* Every task must have been waited for. */
void pool_free(struct pool *pool);
DEFINE_AUTO(pool)

unsigned pool_size(const struct pool *pool);
void pool_submit(struct pool *pool, struct task *task);
void pool_wait(struct pool *pool, struct task *task);
