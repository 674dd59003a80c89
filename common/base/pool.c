#include "common/base/pool.h"

struct pool {
	GMutex lock;
	GCond has_task, task_done;
	GQueue tasks;
	GPtrArray *threads;
	unsigned workers;
	bool closing;
};

/* Called, and returns, with the lock held. */
static bool run_one(struct pool *pool, unsigned worker)
{
	struct task *task = g_queue_pop_head(&pool->tasks);

	if (!task)
		return false;
	g_mutex_unlock(&pool->lock);
	task->run(task, worker);
	g_mutex_lock(&pool->lock);
	task->done = true;
	g_cond_signal(&pool->task_done);
	return true;
}

static void *work(void *argument)
{
	struct pool *pool = argument;
	HOLD(&pool->lock);
	const unsigned worker = ++pool->workers;

	while (!pool->closing)
		if (!run_one(pool, worker))
			g_cond_wait(&pool->has_task, &pool->lock);
	return NULL;
}

struct pool *pool_new(const char *name, unsigned size)
{
	struct pool *pool = g_new0(struct pool, 1);

	pool->threads = g_ptr_array_new();
	for (unsigned i = 1; i < size; i++) {
		GThread *thread = g_thread_try_new(name, work, pool, NULL);

		if (thread)
			g_ptr_array_add(pool->threads, thread);
	}
	return pool;
}

void pool_free(struct pool *pool)
{
	g_mutex_lock(&pool->lock);
	pool->closing = true;
	g_cond_broadcast(&pool->has_task);
	g_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->threads->len; i++)
		g_thread_join(pool->threads->pdata[i]);
	g_ptr_array_unref(pool->threads);
	g_free(pool);
}

unsigned pool_size(const struct pool *pool)
{
	return pool->threads->len + 1;
}

void pool_submit(struct pool *pool, struct task *task)
{
	HOLD(&pool->lock);

	task->done = false;
	g_queue_push_tail(&pool->tasks, task);
	g_cond_signal(&pool->has_task);
}

void pool_wait(struct pool *pool, struct task *task)
{
	HOLD(&pool->lock);

	while (!task->done)
		if (!run_one(pool, 0))
			g_cond_wait(&pool->task_done, &pool->lock);
}
