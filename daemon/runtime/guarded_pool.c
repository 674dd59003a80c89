#include "daemon/runtime/guarded_pool.h"

#define LONGEST_WAIT_US (30 * G_USEC_PER_SEC)

/* More than one, since a dead mount seldom holds only one file. */
#define RELIEFS_PER_STUCK_THREAD 2
#define MAX_RELIEFS 256

struct task_pool {
	struct guarded_pool *guarded;
	const struct guarded_pool_task *task;
	GThreadPool *threads;
};

/* A thread while it works. */
struct busy_thread {
	const struct task_pool *pool;
	const void *subject;
	struct pulse pulse;
	bool stuck;
	GList link;
};

struct guarded_pool {
	struct task_pool *pools;
	int count, shared_fd;
	void *context;
	GThread *monitor;

	GMutex lock;
	GCond changed;
	GQueue busy;
	unsigned unfinished;
	bool ready, resting, finishing;
};

static __thread struct busy_thread own_state;

static void work(void *data, void *context)
{
	const struct task_pool *pool = context;
	struct guarded_pool *guarded = pool->guarded;

	g_mutex_lock(&guarded->lock);
	own_state =
		(struct busy_thread){ pool, .pulse.awaited = WAIT_OWN, .link.data = &own_state };
	g_queue_push_tail_link(&guarded->busy, &own_state.link);
	g_mutex_unlock(&guarded->lock);

	pool->task->run(data, guarded->context);

	g_mutex_lock(&guarded->lock);
	g_queue_unlink(&guarded->busy, &own_state.link);
	if (!--guarded->unfinished && guarded->finishing)
		g_cond_broadcast(&guarded->changed);
	g_mutex_unlock(&guarded->lock);
}

/* Returns how many of its threads are stuck. */
static int relieve(struct guarded_pool *guarded, const struct task_pool *pool)
{
	int stuck = 0, wanted;

	for (GList *link = guarded->busy.head; link; link = link->next) {
		struct busy_thread *thread = link->data;

		if (thread->pool == pool) {
			thread->stuck = pulse_has_stopped(&thread->pulse);
			stuck += thread->stuck;
		}
	}
	wanted = pool->task->threads + MIN(RELIEFS_PER_STUCK_THREAD * stuck, MAX_RELIEFS);
	/* Or the next push would start the thread, with the descriptors of whoever pushes. */
	if (wanted != g_thread_pool_get_max_threads(pool->threads) &&
	    !g_thread_pool_set_max_threads(pool->threads, wanted, NULL))
		out_of_memory();
	return stuck;
}

static void start_pools(struct guarded_pool *guarded)
{
	descriptors_detach(guarded->shared_fd);
	for (struct task_pool *pool = guarded->pools; pool < guarded->pools + guarded->count;
	     pool++) {
		pool->threads = threads_start(work, pool, pool->task->threads);
		g_thread_pool_set_sort_function(pool->threads, pool->task->compare, NULL);
	}
	guarded->ready = true;
	g_cond_broadcast(&guarded->changed);
}

/* Every thread is started from this one, and so has its descriptors. */
static void *monitor_threads(void *data)
{
	struct guarded_pool *guarded = data;
	HOLD(&guarded->lock);

	start_pools(guarded);
	for (;;) {
		int stuck = 0;

		for (int i = 0; i < guarded->count; i++)
			stuck += relieve(guarded, &guarded->pools[i]);
		if (guarded->finishing && (stuck || !guarded->unfinished))
			return GINT_TO_POINTER(stuck);
		guarded->resting = !guarded->unfinished;
		if (guarded->resting)
			g_cond_wait(&guarded->changed, &guarded->lock);
		else
			g_cond_wait_until(&guarded->changed, &guarded->lock,
					  g_get_monotonic_time() + PULSE_INTERVAL_US);
	}
}

struct guarded_pool *guarded_pool_new(const struct guarded_pool_task *tasks, int count,
				      void *context, int shared_fd)
{
	struct guarded_pool *guarded = g_new(struct guarded_pool, 1);

	*guarded = (struct guarded_pool){ g_new(struct task_pool, (size_t)count), count, shared_fd,
					  .context = context };
	for (int i = 0; i < count; i++)
		guarded->pools[i] = (struct task_pool){ guarded, &tasks[i], NULL };
	g_mutex_init(&guarded->lock);
	g_cond_init(&guarded->changed);
	g_mutex_lock(&guarded->lock);
	guarded->monitor = g_thread_new("monitor", monitor_threads, guarded);
	while (!guarded->ready)
		g_cond_wait(&guarded->changed, &guarded->lock);
	g_mutex_unlock(&guarded->lock);
	return guarded;
}

bool guarded_pool_finish(struct guarded_pool *guarded)
{
	g_mutex_lock(&guarded->lock);
	guarded->finishing = true;
	g_cond_broadcast(&guarded->changed);
	g_mutex_unlock(&guarded->lock);
	if (g_thread_join(guarded->monitor))
		return false;
	for (int i = 0; i < guarded->count; i++)
		g_thread_pool_free(guarded->pools[i].threads, false, true);
	g_cond_clear(&guarded->changed);
	g_mutex_clear(&guarded->lock);
	g_free(guarded->pools);
	g_free(guarded);
	return true;
}

void guarded_pool_push(struct guarded_pool *guarded, unsigned task, void *data)
{
	HOLD(&guarded->lock);

	guarded->unfinished++;
	if (guarded->resting)
		g_cond_broadcast(&guarded->changed);
	g_thread_pool_push(guarded->pools[task].threads, data, NULL);
}

void guarded_pool_expect(struct guarded_pool *guarded, enum awaited awaited, const void *subject)
{
	HOLD(&guarded->lock);

	own_state.subject = subject;
	own_state.pulse = pulse_start(awaited, g_get_monotonic_time() + LONGEST_WAIT_US);
	own_state.stuck = false;
}

bool guarded_pool_is_stuck_on(struct guarded_pool *guarded, const void *subject)
{
	HOLD(&guarded->lock);

	for (const GList *link = guarded->busy.head; link; link = link->next) {
		const struct busy_thread *thread = link->data;

		if (thread->stuck && thread->subject == subject)
			return true;
	}
	return false;
}
