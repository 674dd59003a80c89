#include "daemon/trigger/function/function_threads.h"

#include <pthread.h>

#include "daemon/trigger/function/lease.h"
#include "daemon/trigger/function/uprobe_event.h"

static struct thread *warden, *inspector;

/* A freeze waits for it, so it goes before ordinary work, and after all other real-time work. */
static void raise_priority(UNUSED void *context)
{
	pthread_setschedparam(pthread_self(), SCHED_FIFO,
			      &(struct sched_param){ sched_get_priority_min(SCHED_FIFO) });
}

static void sweep(UNUSED void *context)
{
	uprobe_events_sweep();
}

bool function_threads_start(GError **error)
{
	warden = thread_new("warden", error);
	inspector = warden ? thread_new("inspector", error) : NULL;
	if (!inspector || !leases_listen(warden, error))
		return false;
	thread_run(inspector, raise_priority, NULL, NULL);
	thread_run(warden, sweep, NULL, NULL);
	return true;
}

void function_threads_stop(void)
{
	g_clear_pointer(&inspector, thread_free);
	g_clear_pointer(&warden, thread_free);
	leases_close();
}

struct thread *warden_thread(void)
{
	return warden;
}

struct thread *inspector_thread(void)
{
	return inspector;
}

int64_t thread_cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * NS_PER_S + used.tv_nsec;
}
