/* For each line of input, calls timed_call() for a while, and prints the calls and their CPU time.
 */
#include <stdio.h>
#include <time.h>

#define RUN_NS 200000000
#define BATCH 100

static volatile long sink;

__attribute__((noinline)) static void work(void)
{
	sink = sink + 1;
}

/* With a frame, as a function that handles a request has. */
__attribute__((noinline, used)) long timed_call(void);
long timed_call(void)
{
	const long before = sink;

	work();
	return sink - before;
}

static long long cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(void)
{
	long (*volatile call)(void) = timed_call;

	for (char line[16]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
		const long long start = cpu_ns();
		long calls = 0;

		for (; cpu_ns() - start < RUN_NS; calls += BATCH)
			for (int i = 0; i < BATCH; i++)
				call();
		printf("%ld %lld\n", calls, cpu_ns() - start);
	}
	return 0;
}
