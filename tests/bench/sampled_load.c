/* For each line that it reads: work for a moment, and print the nanoseconds that a unit of work
 * took, and the share of the time that short interruptions took from it.
 *
 * A unit is far shorter than an interrupt, so one that took long was interrupted. Longer absences
 * are other programs, and are left out. That makes the share far steadier than the speed.
 */
#include <time.h>

#include "common/base/util.h"

#define RUN_NS (200 * NS_PER_MS)
#define STEPS 100
#define MIN_INTERRUPTION_NS NS_PER_US
#define MAX_INTERRUPTION_NS (200 * NS_PER_US)

static volatile uint64_t sink;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static __attribute__((noinline)) void work(void)
{
	for (int i = 0; i < STEPS; i++)
		sink = sink * 6364136223846793005U + 1;
}

static void run(void)
{
	int64_t present = 0, interrupted = 0, units = 0;

	for (int64_t last = now(), next; present < RUN_NS; last = next) {
		work();
		next = now();
		if (next - last > MAX_INTERRUPTION_NS)
			continue;
		present += next - last;
		interrupted += next - last > MIN_INTERRUPTION_NS ? next - last : 0;
		units++;
	}
	printf("%f %f\n", (double)present / (double)units, (double)interrupted / (double)present);
	fflush(stdout);
}

int main(void)
{
	while (getchar() == '\n')
		run();
	return 0;
}
