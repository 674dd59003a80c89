/* Usage: wander STEPS [REASON]
 *
 * One thread on each CPU calls step() STEPS times, along a path that never repeats, so that a piece
 * of its trace fits one place only. With REASON, it then triggers. Prints the threads' ids.
 */
#define _GNU_SOURCE
#include <sched.h>

#include "include/backtrail.h"

static __thread volatile uint64_t state, total;
static long steps;
static int tids[CPU_SETSIZE];

__attribute__((noipa)) static void left(void)
{
	total += 1;
}

__attribute__((noipa)) static void right(void)
{
	total += 2;
}

__attribute__((noipa)) static void step(void)
{
	static void (*const volatile turns[])(void) = { left, right };

	state = state * 6364136223846793005u + 1442695040888963407u;
	for (uint64_t n = state >> 62; n; n--)
		turns[state >> (50 + n) & 1]();
}

static void *wander(void *tid)
{
	*(int *)tid = gettid();
	state = (uint64_t)gettid();
	for (long i = 0; i < steps; i++)
		step();
	return NULL;
}

static pthread_t start_on(size_t cpu)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
	if (pthread_create(&thread, &attributes, wander, &tids[cpu]) != 0)
		exit(1);
	return thread;
}

int main(int argc, char **argv)
{
	static pthread_t threads[CPU_SETSIZE];
	struct backtrail recorder;
	cpu_set_t cpus;

	if (argc < 2 || backtrail_open(&recorder) < 0 ||
	    sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return 2;
	steps = atol(argv[1]);
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			threads[cpu] = start_on(cpu);
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (threads[cpu])
			pthread_join(threads[cpu], NULL);
	if (argc > 2 && !backtrail_trigger(&recorder, argv[2]))
		return 1;
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (threads[cpu])
			printf("%d\n", tids[cpu]);
	return 0;
}
