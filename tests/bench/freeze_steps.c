/* Times the steps that a freeze takes for each CPU, with a software event in place of trace, and
 * prints the nanoseconds of each round: stop, move, copy, start.
 */
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "common/perf/perf_event.h"

#define RING_SIZE (4 * MIB)
/* Together far larger than any cache. */
#define RINGS 192

static int64_t lap(void)
{
	static int64_t last;
	const int64_t before = last;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	last = now.tv_sec * NS_PER_S + now.tv_nsec;
	return last - before;
}

static void move_to(int cpu)
{
	cpu_set_t set = { 0 };

	CPU_SET((size_t)cpu, &set);
	sched_setaffinity(0, sizeof(set), &set);
}

int main(void)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY };
	const int events[] = { perf_event_open_fd(&attr, -1, 0, -1),
			       perf_event_open_fd(&attr, -1, 1, -1) };
	g_autofree uint8_t *rings = memset(g_malloc(RINGS * RING_SIZE), 1, RINGS * RING_SIZE);
	g_autofree uint8_t *copies = memset(g_malloc(RINGS * RING_SIZE), 2, RINGS * RING_SIZE);

	if (events[0] < 0 || events[1] < 0 ||
	    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }) < 0)
		return 1;
	move_to(1);
	for (size_t i = 0; i < RINGS; i++) {
		int64_t times[4];

		lap();
		ioctl(events[i % 2], PERF_EVENT_IOC_DISABLE, 0);
		times[0] = lap();
		move_to((int)(i % 2));
		times[1] = lap();
		copy_from_ring(copies + i * RING_SIZE, rings + i * RING_SIZE, RING_SIZE, 0,
			       RING_SIZE);
		times[2] = lap();
		ioctl(events[i % 2], PERF_EVENT_IOC_ENABLE, 0);
		times[3] = lap();
		for (size_t k = 0; k < G_N_ELEMENTS(times); k++)
			printf("%" PRId64 "%c", times[k], k + 1 < G_N_ELEMENTS(times) ? ' ' : '\n');
	}
	return 0;
}
