/* Usage: freeze_load ROUNDS SLEEPERS
 *
 * Keeps every CPU busy, and has SLEEPERS more threads that sleep. In each round it wakes a bare
 * real-time thread and prints how long that took, in nanoseconds; then it makes one call of
 * getpgid(), for a rule to fire on, and waits for a line on standard input.
 */
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/util.h"

#define MARKER_PID 4242424
#define SETTLING_US 10000

static int wakeup;
static _Atomic int64_t woke_at;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static void *sleep_and_wake(UNUSED void *context)
{
	eventfd_t count;

	while (eventfd_read(wakeup, &count) == 0)
		woke_at = now();
	return NULL;
}

static void *spin(UNUSED void *context)
{
	for (;;)
		now();
	return NULL;
}

static void *rest(UNUSED void *context)
{
	for (;;)
		pause();
	return NULL;
}

static void spin_for(int64_t ns)
{
	for (int64_t end = now() + ns; now() < end;)
		;
}

int main(int argc, char **argv)
{
	const struct sched_param priority = { .sched_priority = 80 };
	pthread_t thread;
	char line[8];

	wakeup = eventfd(0, 0);
	if (argc != 3 || pthread_create(&thread, NULL, sleep_and_wake, NULL) != 0 ||
	    pthread_setschedparam(thread, SCHED_FIFO, &priority) != 0)
		return 1;
	for (int64_t i = g_ascii_strtoll(argv[2], NULL, 10); i > 0; i--)
		if (pthread_create(&thread, NULL, rest, NULL) != 0)
			return 1;
	for (unsigned i = 0; i < g_get_num_processors(); i++)
		pthread_create(&thread, NULL, spin, NULL);
	for (int64_t round = g_ascii_strtoll(argv[1], NULL, 10); round > 0; round--) {
		int64_t start;

		spin_for(SETTLING_US * NS_PER_US);
		start = now();
		eventfd_write(wakeup, 1);
		spin_for(SETTLING_US * NS_PER_US);
		while (woke_at < start)
			;
		getpgid(MARKER_PID);
		spin_for(NS_PER_MS);
		printf("%" PRId64 "\n", woke_at - start);
		fflush(stdout);
		if (!fgets(line, sizeof(line), stdin))
			return 1;
	}
	return 0;
}
