#include "daemon/runtime/thread.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/runtime/proc.h"

/* Above threaded interrupts (50), below the kernel's own watchdogs and migration threads (99). */
#define REALTIME_PRIORITY 80
#define STACK_SIZE (1 * MIB)
#define LOCKED_STACK_SIZE (64 * KIB)

struct job {
	struct job *next;
	job_fn *work, *done;
	void *context;
	sem_t *caller; /* who waits for it, and owns it */
};

struct mailbox {
	_Atomic(struct job *) newest;
	int fd;
};

struct thread {
	pthread_t id;
	bool started, ending;
	int epoll;
	struct mailbox mailbox;
	struct watch mail;
	cpu_set_t home;
	atomic_uint visit; /* counts up; odd while the thread is bound to one CPU */
	unsigned visit_seen;
};

static struct mailbox main_mailbox = { .fd = -1 };
static sd_event_source *main_source;
static atomic_uint unfinished_jobs;
static _Thread_local struct thread *this_thread;

static void mailbox_put(struct mailbox *mailbox, struct job *job)
{
	job->next = atomic_load(&mailbox->newest);
	while (!atomic_compare_exchange_weak(&mailbox->newest, &job->next, job))
		;
	eventfd_write(mailbox->fd, 1);
}

/* All the jobs, oldest first. */
static struct job *mailbox_take(struct mailbox *mailbox)
{
	struct job *oldest = NULL;
	eventfd_t count;

	eventfd_read(mailbox->fd, &count);
	for (struct job *job = atomic_exchange(&mailbox->newest, NULL), *next; job; job = next) {
		next = job->next;
		job->next = oldest;
		oldest = job;
	}
	return oldest;
}

static struct job *job_new(job_fn *work, job_fn *done, void *context)
{
	struct job *job = g_new(struct job, 1);

	*job = (struct job){ .work = work, .done = done, .context = context };
	unfinished_jobs++;
	return job;
}

static int run_main_jobs(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
			 UNUSED void *context)
{
	for (struct job *job = mailbox_take(&main_mailbox), *next; job; job = next) {
		next = job->next;
		if (job->done)
			job->done(job->context);
		g_free(job);
		unfinished_jobs--;
	}
	return 0;
}

bool jobs_attach(sd_event *loop, GError **error)
{
	main_mailbox.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (main_mailbox.fd < 0 ||
	    sd_event_add_io(loop, &main_source, main_mailbox.fd, EPOLLIN, run_main_jobs, NULL) < 0)
		return fail_errno(error, "cannot set up the main loop");
	return true;
}

void jobs_finish(void)
{
	while (unfinished_jobs) {
		poll(&(struct pollfd){ .fd = main_mailbox.fd, .events = POLLIN }, 1, -1);
		run_main_jobs(NULL, -1, 0, NULL);
	}
}

void jobs_detach(void)
{
	main_source = sd_event_source_disable_unref(main_source);
	close_fd(&main_mailbox.fd);
}

void job_post(job_fn *job, void *context)
{
	mailbox_put(&main_mailbox, job_new(NULL, job, context));
}

void thread_run(struct thread *thread, job_fn *work, job_fn *done, void *context)
{
	mailbox_put(&thread->mailbox, job_new(work, done, context));
}

void thread_call(struct thread *thread, job_fn *work, void *context)
{
	sem_t finished;
	struct job job = { .work = work, .context = context, .caller = &finished };

	sem_init(&finished, 0, 0);
	mailbox_put(&thread->mailbox, &job);
	TEMP_FAILURE_RETRY(sem_wait(&finished));
	sem_destroy(&finished);
}

static void run_jobs(void *context, UNUSED uint32_t events)
{
	struct thread *thread = context;

	for (struct job *job = mailbox_take(&thread->mailbox), *next; job; job = next) {
		next = job->next;
		job->work(job->context);
		if (job->caller)
			sem_post(job->caller);
		else
			mailbox_put(&main_mailbox, job);
	}
}

/* One event at a time, since its handler may free what the next would refer to. */
static void *thread_main(void *context)
{
	struct thread *thread = context;

	this_thread = thread;
	while (!thread->ending) {
		struct epoll_event event;

		if (epoll_wait(thread->epoll, &event, 1, -1) == 1) {
			struct watch *watch = event.data.ptr;

			watch->ready(watch->context, event.events);
		}
	}
	return NULL;
}

static bool thread_start(struct thread *thread)
{
	pthread_attr_t attributes;

	thread->mail = (struct watch){
		.fd = thread->mailbox.fd, .events = EPOLLIN, .ready = run_jobs, .context = thread
	};
	watch_start(&thread->mail, thread);
	sched_getaffinity(0, sizeof(thread->home), &thread->home);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	errno = pthread_create(&thread->id, &attributes, thread_main, thread);
	thread->started = errno == 0;
	pthread_attr_destroy(&attributes);
	return thread->started;
}

struct thread *thread_new(const char *name, GError **error)
{
	struct thread *thread = g_new0(struct thread, 1);

	thread->epoll = epoll_create1(EPOLL_CLOEXEC);
	thread->mailbox.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (thread->epoll < 0 || thread->mailbox.fd < 0 || !thread_start(thread)) {
		set_error_errno(error, "cannot start the %s thread", name);
		thread_free(thread);
		return NULL;
	}
	pthread_setname_np(thread->id, name);
	return thread;
}

static void end_thread(void *context)
{
	((struct thread *)context)->ending = true;
}

void thread_free(struct thread *thread)
{
	if (!thread)
		return;
	if (thread->started) {
		thread_run(thread, end_thread, NULL, thread);
		pthread_join(thread->id, NULL);
		jobs_finish();
	}
	close_fd(&thread->epoll);
	close_fd(&thread->mailbox.fd);
	g_free(thread);
}

static void lock_stack(const struct thread *thread)
{
	pthread_attr_t attributes;
	size_t size;
	void *stack;

	if (pthread_getattr_np(thread->id, &attributes) != 0)
		return;
	if (pthread_attr_getstack(&attributes, &stack, &size) == 0)
		mlock((char *)stack + size - LOCKED_STACK_SIZE, LOCKED_STACK_SIZE);
	pthread_attr_destroy(&attributes);
}

bool thread_join_realtime(struct thread *thread)
{
	const struct sched_param priority = { .sched_priority = REALTIME_PRIORITY };

	lock_stack(thread);
	errno = pthread_setschedparam(thread->id, SCHED_FIFO, &priority);
	return errno == 0;
}

/* The program itself is locked whole. Of the libraries, only the pages that get used are. */
bool thread_make_realtime(struct thread *thread, GError **error)
{
	extern char __executable_start[], etext[];

	mlockall(MCL_CURRENT | MCL_ONFAULT);
	mlock(__executable_start, (uintptr_t)etext - (uintptr_t)__executable_start);
	return thread_join_realtime(thread) || fail_errno(error, "cannot get real-time priority");
}

void thread_make_urgent(struct thread *thread)
{
	pthread_setschedparam(thread->id, SCHED_FIFO,
			      &(struct sched_param){ sched_get_priority_min(SCHED_FIFO) });
}

void thread_visit(int cpu)
{
	struct thread *thread = this_thread;
	cpu_set_t set = thread->home;

	if (cpu >= 0) {
		CPU_ZERO(&set);
		CPU_SET((size_t)cpu, &set);
		thread->visit = (thread->visit | 1) + 2;
	} else if (thread->visit % 2) {
		thread->visit++;
	} else {
		return;
	}
	sched_setaffinity(0, sizeof(set), &set);
}

void thread_rescue(struct thread *thread)
{
	unsigned visit = thread->visit;

	if (visit % 2 && visit == thread->visit_seen)
		pthread_setaffinity_np(thread->id, sizeof(thread->home), &thread->home);
	thread->visit_seen = visit;
}

/* With a valid descriptor this fails only for want of memory, which is fatal. */
static void watch_control(struct watch *watch, int operation)
{
	struct epoll_event event = { .events = watch->events, .data.ptr = watch };

	if (epoll_ctl(watch->thread->epoll, operation, watch->fd, &event) < 0)
		g_error("cannot watch a descriptor: %s", g_strerror(errno));
}

void watch_start(struct watch *watch, struct thread *thread)
{
	watch->thread = thread;
	watch_control(watch, EPOLL_CTL_ADD);
}

void watch_again(struct watch *watch)
{
	watch_control(watch, EPOLL_CTL_MOD);
}

void watch_stop(struct watch *watch)
{
	if (watch->thread)
		watch_control(watch, EPOLL_CTL_DEL);
	watch->thread = NULL;
}

static void timer_ready(void *context, UNUSED uint32_t events)
{
	struct timer *timer = context;
	uint64_t count;

	if (read(timer->watch.fd, &count, sizeof(count)) > 0)
		timer->expired(timer->context);
}

bool timer_open(struct timer *timer, job_fn *expired, void *context, GError **error)
{
	int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

	if (fd < 0)
		return fail_errno(error, "cannot make a timer");
	*timer = (struct timer){
		.watch = { .fd = fd, .events = EPOLLIN, .ready = timer_ready, .context = timer },
		.expired = expired,
		.context = context,
	};
	return true;
}

void timer_set(struct timer *timer, int64_t when)
{
	struct itimerspec setting = { 0 };

	if (when != TIME_MAX) {
		when = MAX(time_add(when, time_namespace_offset()), 1);
		setting.it_value = (struct timespec){ when / NS_PER_S, when % NS_PER_S };
	}
	timerfd_settime(timer->watch.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void timer_close(struct timer *timer)
{
	if (!timer->expired)
		return;
	watch_stop(&timer->watch);
	close_fd(&timer->watch.fd);
	timer->expired = NULL;
}

int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec - time_namespace_offset();
}

int64_t thread_cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * NS_PER_S + used.tv_nsec;
}
