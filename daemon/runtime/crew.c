#include "daemon/runtime/crew.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* While they work they displace the programs that are being recorded. */
#define CPUS_PER_THREAD 8
#define MAX_THREADS 32

struct crew_member {
	struct crew *crew;
	struct thread *thread;
	struct watch watch;
};

struct crew {
	int bell; /* never read, so that one write wakes every member */
	struct crew_member members[MAX_THREADS];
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

static void take_jobs(struct crew *crew)
{
	for (uint64_t job; (job = crew->next) < crew->end;) {
		if (!atomic_compare_exchange_weak(&crew->next, &job, job + 1))
			continue;
		crew->work(crew->items[job - crew->first]);
		if (--crew->unfinished == 0)
			sem_post(&crew->finished);
	}
	thread_visit(-1);
}

static void answer_bell(void *crew, UNUSED uint32_t events)
{
	take_jobs(crew);
}

void crew_run(struct crew *crew, job_fn *work, void *const *items, unsigned count)
{
	if (!count)
		return;
	crew->work = work;
	crew->items = items;
	crew->first = crew->end;
	crew->unfinished = count;
	crew->end += count;
	if (count > 1)
		eventfd_write(crew->bell, 1);
	take_jobs(crew);
	TEMP_FAILURE_RETRY(sem_wait(&crew->finished));
}

static void start_listening(void *context)
{
	struct crew_member *member = context;

	member->watch = (struct watch){ .fd = member->crew->bell,
					.events = EPOLLIN | EPOLLET,
					.ready = answer_bell,
					.context = member->crew };
	watch_start(&member->watch, member->thread);
}

void crew_prepare(struct crew *crew, unsigned cpus)
{
	const unsigned wanted = MIN((cpus + CPUS_PER_THREAD - 2) / CPUS_PER_THREAD, MAX_THREADS);

	while (crew->size < wanted) {
		struct crew_member *member = &crew->members[crew->size];

		*member = (struct crew_member){ crew, .thread = thread_new("freeze-crew", NULL) };
		if (!member->thread)
			return;
		thread_join_realtime(member->thread);
		thread_call(member->thread, start_listening, member);
		crew->size++;
	}
}

void crew_rescue(struct crew *crew)
{
	for (unsigned i = 0; i < crew->size; i++)
		thread_rescue(crew->members[i].thread);
}

struct crew *crew_new(GError **error)
{
	const int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct crew *crew;

	if (bell < 0) {
		set_error_errno(error, "cannot set up the freeze");
		return NULL;
	}
	crew = g_new0(struct crew, 1);
	crew->bell = bell;
	sem_init(&crew->finished, 0, 0);
	return crew;
}

void crew_free(struct crew *crew)
{
	if (!crew)
		return;
	for (unsigned i = 0; i < crew->size; i++)
		thread_free(crew->members[i].thread);
	sem_destroy(&crew->finished);
	close(crew->bell);
	g_free(crew);
}
