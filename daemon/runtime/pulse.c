#include "daemon/runtime/pulse.h"

#include <pthread.h>
#include <unistd.h>

#define STUCK_AFTER_US (2 * G_USEC_PER_SEC)

struct pulse pulse_start(enum awaited awaited, int64_t deadline_us)
{
	struct pulse pulse = { awaited, deadline_us, .last_beat_us = g_get_monotonic_time() };

	pthread_getcpuclockid(pthread_self(), &pulse.clock);
	return pulse;
}

bool pulse_has_stopped(struct pulse *pulse)
{
	const int64_t now_us = g_get_monotonic_time();
	struct timespec used = { 0 };

	if (pulse->awaited == WAIT_OWN)
		return false;
	if (pulse->deadline_us && now_us >= pulse->deadline_us)
		return true;
	clock_gettime(pulse->clock, &used);
	if (used.tv_sec != pulse->used.tv_sec || used.tv_nsec != pulse->used.tv_nsec) {
		pulse->used = used;
		pulse->last_beat_us = now_us;
	}
	return pulse->awaited == WAIT_FOREIGN && now_us - pulse->last_beat_us >= STUCK_AFTER_US;
}

void descriptors_detach(int kept)
{
	/* Or GLib would hand such a thread on to another pool. */
	g_thread_pool_set_max_unused_threads(0);
	close_range((unsigned)MAX(kept, STDERR_FILENO) + 1, ~0U, CLOSE_RANGE_UNSHARE);
	if (kept > STDERR_FILENO + 1)
		close_range(STDERR_FILENO + 1, (unsigned)kept - 1, 0);
}

GThreadPool *threads_start(GFunc work, void *context, int count)
{
	g_autoptr(GError) error = NULL;
	GThreadPool *pool = g_thread_pool_new(work, context, count, true, &error);

	if (error)
		out_of_memory();
	return pool;
}
