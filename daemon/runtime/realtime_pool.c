#include "daemon/runtime/realtime_pool.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* While they work they displace the programs that are being recorded. */
#define CPUS_PER_THREAD 8
#define MAX_THREADS 32

struct pool_member {
	struct realtime_pool *pool;
	struct thread *thread;
	struct watch watch;
};

struct realtime_pool {
	int bell; /* never read, so that one write wakes every member */
	struct pool_member members[MAX_THREADS];
	atomic_uint size;

	/* Jobs are numbered across all lists, so a late member cannot take one of the wrong list.
	 */
	_Atomic uint64_t next, end;
	uint64_t first;
	job_fn *work;
	void *const *items;
	atomic_uint unfinished;
	sem_t finished;
};

static void take_jobs(struct realtime_pool *pool)
{
	for (uint64_t job; (job = pool->next) < pool->end;) {
		if (!atomic_compare_exchange_weak(&pool->next, &job, job + 1))
			continue;
		pool->work(pool->items[job - pool->first]);
		if (--pool->unfinished == 0)
			sem_post(&pool->finished);
	}
	thread_visit(-1);
}

static void answer_bell(void *pool, UNUSED uint32_t events)
{
	take_jobs(pool);
}

void realtime_pool_run(struct realtime_pool *pool, job_fn *work, void *const *items, unsigned count)
{
	if (!count)
		return;
	pool->work = work;
	pool->items = items;
	pool->first = pool->end;
	pool->unfinished = count;
	pool->end += count;
	if (count > 1)
		eventfd_write(pool->bell, 1);
	take_jobs(pool);
	TEMP_FAILURE_RETRY(sem_wait(&pool->finished));
}

static void start_listening(void *context)
{
	struct pool_member *member = context;

	member->watch = (struct watch){ .fd = member->pool->bell,
					.events = EPOLLIN | EPOLLET,
					.ready = answer_bell,
					.context = member->pool };
	watch_start(&member->watch, member->thread);
}

void realtime_pool_prepare(struct realtime_pool *pool, unsigned cpus)
{
	const unsigned wanted = MIN((cpus + CPUS_PER_THREAD - 2) / CPUS_PER_THREAD, MAX_THREADS);

	while (pool->size < wanted) {
		struct pool_member *member = &pool->members[pool->size];

		*member = (struct pool_member){ pool, .thread = thread_new("freeze-pool", NULL) };
		if (!member->thread)
			return;
		thread_join_realtime(member->thread);
		thread_call(member->thread, start_listening, member);
		pool->size++;
	}
}

void realtime_pool_rescue(struct realtime_pool *pool)
{
	for (unsigned i = 0; i < pool->size; i++)
		thread_rescue(pool->members[i].thread);
}

struct realtime_pool *realtime_pool_new(GError **error)
{
	const int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct realtime_pool *pool;

	if (bell < 0) {
		set_error_errno(error, "cannot set up the freeze");
		return NULL;
	}
	pool = g_new0(struct realtime_pool, 1);
	pool->bell = bell;
	sem_init(&pool->finished, 0, 0);
	return pool;
}

void realtime_pool_free(struct realtime_pool *pool)
{
	if (!pool)
		return;
	for (unsigned i = 0; i < pool->size; i++)
		thread_free(pool->members[i].thread);
	sem_destroy(&pool->finished);
	close(pool->bell);
	g_free(pool);
}
