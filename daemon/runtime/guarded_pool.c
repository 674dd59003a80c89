#include "daemon/runtime/guarded_pool.h"

#include "daemon/runtime/guarded_call.h"

#define LONGEST_WAIT_US (30 * G_USEC_PER_SEC)

/* More than one, since a dead mount seldom holds only one file. */
#define RELIEFS_PER_STUCK_THREAD 2
#define MAX_RELIEFS 256

struct pool {
	struct crew *crew;
	const struct crew_task *task;
	GThreadPool *threads;
};

/* A thread while it works. */
struct shift {
	const struct pool *pool;
	const void *subject;
	enum crew_wait wait;
	struct pulse pulse;
	int64_t since_us;
	bool stuck;
	GList link;
};

struct crew {
	struct pool *pools;
	int count, shared_fd;
	void *context;
	GThread *overseer;

	GMutex lock;
	GCond changed;
	GQueue shifts;
	unsigned unfinished;
	bool ready, resting, finishing;
};

static __thread struct shift own_shift;

static void work(void *data, void *context)
{
	const struct pool *pool = context;
	struct crew *crew = pool->crew;

	g_mutex_lock(&crew->lock);
	own_shift = (struct shift){ pool, .wait = WAIT_OWN, .link.data = &own_shift };
	g_queue_push_tail_link(&crew->shifts, &own_shift.link);
	g_mutex_unlock(&crew->lock);

	pool->task->run(data, crew->context);

	g_mutex_lock(&crew->lock);
	g_queue_unlink(&crew->shifts, &own_shift.link);
	if (!--crew->unfinished && crew->finishing)
		g_cond_broadcast(&crew->changed);
	g_mutex_unlock(&crew->lock);
}

static bool is_stuck(struct shift *shift)
{
	return shift->wait != WAIT_OWN &&
	       (g_get_monotonic_time() - shift->since_us > LONGEST_WAIT_US ||
		(shift->wait == WAIT_FOREIGN && pulse_has_stopped(&shift->pulse)));
}

/* Returns how many of its threads are stuck. */
static int relieve(struct crew *crew, const struct pool *pool)
{
	int stuck = 0, wanted;

	for (GList *link = crew->shifts.head; link; link = link->next) {
		struct shift *shift = link->data;

		if (shift->pool == pool) {
			shift->stuck = is_stuck(shift);
			stuck += shift->stuck;
		}
	}
	wanted = pool->task->threads + MIN(RELIEFS_PER_STUCK_THREAD * stuck, MAX_RELIEFS);
	/* Or the next push would start the thread, with the descriptors of whoever pushes. */
	if (wanted != g_thread_pool_get_max_threads(pool->threads) &&
	    !g_thread_pool_set_max_threads(pool->threads, wanted, NULL))
		out_of_memory();
	return stuck;
}

static void start_pools(struct crew *crew)
{
	descriptors_detach(crew->shared_fd);
	for (struct pool *pool = crew->pools; pool < crew->pools + crew->count; pool++) {
		pool->threads = threads_start(work, pool, pool->task->threads);
		g_thread_pool_set_sort_function(pool->threads, pool->task->compare, NULL);
	}
	crew->ready = true;
	g_cond_broadcast(&crew->changed);
}

/* Every thread is started from this one, and so has its descriptors. */
static void *oversee(void *data)
{
	struct crew *crew = data;
	HOLD(&crew->lock);

	start_pools(crew);
	for (;;) {
		int stuck = 0;

		for (int i = 0; i < crew->count; i++)
			stuck += relieve(crew, &crew->pools[i]);
		if (crew->finishing && (stuck || !crew->unfinished))
			return GINT_TO_POINTER(stuck);
		crew->resting = !crew->unfinished;
		if (crew->resting)
			g_cond_wait(&crew->changed, &crew->lock);
		else
			g_cond_wait_until(&crew->changed, &crew->lock,
					  g_get_monotonic_time() + PULSE_INTERVAL_US);
	}
}

struct crew *crew_new(const struct crew_task *tasks, int count, void *context, int shared_fd)
{
	struct crew *crew = g_new(struct crew, 1);

	*crew = (struct crew){ g_new(struct pool, (size_t)count), count, shared_fd,
			       .context = context };
	for (int i = 0; i < count; i++)
		crew->pools[i] = (struct pool){ crew, &tasks[i], NULL };
	g_mutex_init(&crew->lock);
	g_cond_init(&crew->changed);
	g_mutex_lock(&crew->lock);
	crew->overseer = g_thread_new("overseer", oversee, crew);
	while (!crew->ready)
		g_cond_wait(&crew->changed, &crew->lock);
	g_mutex_unlock(&crew->lock);
	return crew;
}

bool crew_finish(struct crew *crew)
{
	g_mutex_lock(&crew->lock);
	crew->finishing = true;
	g_cond_broadcast(&crew->changed);
	g_mutex_unlock(&crew->lock);
	if (g_thread_join(crew->overseer))
		return false;
	for (int i = 0; i < crew->count; i++)
		g_thread_pool_free(crew->pools[i].threads, false, true);
	g_cond_clear(&crew->changed);
	g_mutex_clear(&crew->lock);
	g_free(crew->pools);
	g_free(crew);
	return true;
}

void crew_push(struct crew *crew, unsigned task, void *data)
{
	HOLD(&crew->lock);

	crew->unfinished++;
	if (crew->resting)
		g_cond_broadcast(&crew->changed);
	g_thread_pool_push(crew->pools[task].threads, data, NULL);
}

void crew_expect(struct crew *crew, enum crew_wait wait, const void *subject)
{
	HOLD(&crew->lock);

	own_shift.wait = wait;
	own_shift.subject = subject;
	own_shift.pulse = pulse_start();
	own_shift.since_us = own_shift.pulse.last_beat_us;
	own_shift.stuck = false;
}

bool crew_is_stuck_on(struct crew *crew, const void *subject)
{
	HOLD(&crew->lock);

	for (const GList *link = crew->shifts.head; link; link = link->next) {
		const struct shift *shift = link->data;

		if (shift->stuck && shift->subject == subject)
			return true;
	}
	return false;
}
