/* The daemon's threads, and how they talk.
 *
 * Each piece of state belongs to one thread. Others reach it by sending that thread a job, so there
 * are no locks, and the real-time thread never waits for a slower one.
 */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/util.h"

struct thread;

typedef void job_fn(void *context);

/* Let jobs come back to @loop, which runs on the main thread. Call it before anything else here. */
bool jobs_attach(sd_event *loop, GError **error);
/* On the main thread, without its loop: return when every job, and what it led to, is done. */
void jobs_finish(void);
void jobs_detach(void);

/* Run @job on the main thread. */
void job_post(job_fn *job, void *context);

struct thread *thread_new(const char *name, GError **error);
/* Its jobs must be finished. */
void thread_free(struct thread *thread);

/* Run @work on @thread, after what was sent before, and then @done, if given, on the main one. */
void thread_run(struct thread *thread, job_fn *work, job_fn *done, void *context);

/* The same, but wait until @work is done. Not for the main thread, which must never block. */
void thread_call(struct thread *thread, job_fn *work, void *context);

/* Put @thread ahead of all ordinary work, and keep its code and stack in memory. */
bool thread_make_realtime(struct thread *thread, GError **error);
/* The same for a further thread, whose code is in memory already. */
bool thread_join_realtime(struct thread *thread);

/* Put @thread ahead of ordinary work if that is allowed, but after all other real-time work. */
void thread_make_urgent(struct thread *thread);

/* Move the calling thread, which is not the main one, to @cpu, or let it go with -1. */
void thread_visit(int cpu);
/* From another thread, now and then: release @thread if a busy CPU has kept it since last time. */
void thread_rescue(struct thread *thread);

/* A descriptor that a thread waits on. Only that thread may use these functions. */
struct watch {
	struct thread *thread; /* NULL unless it is being watched */
	int fd;
	uint32_t events;
	void (*ready)(void *context, uint32_t events);
	void *context;
};

void watch_start(struct watch *watch, struct thread *thread);
/* With EPOLLONESHOT: wait once more. */
void watch_again(struct watch *watch);
/* Harmless if it is not started. */
void watch_stop(struct watch *watch);

struct timer {
	struct watch watch;
	job_fn *expired;
	void *context;
};

bool timer_open(struct timer *timer, job_fn *expired, void *context, GError **error);
/* Expire once at @when on the clock of now_ns(), or never with TIME_MAX. */
void timer_set(struct timer *timer, int64_t when);
/* Harmless on a timer that is all zeros. */
void timer_close(struct timer *timer);

/* The host's CLOCK_MONOTONIC, as the kernel's records have it, even in a time namespace. */
int64_t now_ns(void);
/* The CPU time that the calling thread has used. */
int64_t thread_cpu_ns(void);
