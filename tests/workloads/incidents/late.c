/* A service that stalls twice, goes on working for longer than a ring holds, and only then
 * triggers. It prints how long each stall took, in nanoseconds.
 */
#include "include/backtrail.h"

#define SEPARATE __attribute__((noipa))
#define NS_PER_MS 1000000L

static volatile long sink;

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

#define SPIN(ms)                                                             \
	for (const int64_t end = now_ns() + (ms)*NS_PER_MS; now_ns() < end;) \
		for (int i = 0; i < 200000; i++)                             \
	sink += i % 3 ? 1 : 2

SEPARATE static void back_off(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 700 * NS_PER_MS }, NULL);
	sink++;
}

SEPARATE static void rebuild_index(void)
{
	SPIN(900);
}

SEPARATE static void usual_work(void)
{
	SPIN(400);
}

SEPARATE static void timed(void (*stall)(void))
{
	const int64_t start = now_ns();

	stall();
	printf("%lld\n", (long long)(now_ns() - start));
}

int main(void)
{
	struct backtrail recorder;

	if (backtrail_open(&recorder) < 0)
		return EXIT_FAILURE;
	timed(rebuild_index);
	timed(back_off);
	usual_work();
	if (!backtrail_trigger(&recorder, "requests were slow"))
		return EXIT_FAILURE;
	sleep(1);
	return EXIT_SUCCESS;
}
