/* Usage: naps COUNT
 *
 * Within one call of serve(), call step() and sleep, COUNT times, changing CPU at every tenth. The
 * path never repeats. Prints the thread's id.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile uint64_t state, total;

__attribute__((noipa)) static void step(void)
{
	state = state * 6364136223846793005u + 1442695040888963407u;
	for (uint64_t n = state >> 60; n; n--)
		if (state >> (30 + n) & 1)
			total++;
}

static void move_to(size_t cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	sched_setaffinity(0, sizeof(set), &set);
}

__attribute__((noipa)) static void serve(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (i % 10 == 0)
			move_to(i / 10 % 2);
		step();
		usleep(2000);
	}
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	state = (uint64_t)gettid();
	serve(strtoul(argv[1], NULL, 10));
	printf("%d\n", gettid());
	return 0;
}
