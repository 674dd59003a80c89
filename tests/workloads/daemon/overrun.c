/* Usage: overrun EVENT EVENTS AFTER
 *
 * On CPU 1: call before() 300 times, cause EVENT so many times, and call after() AFTER times. EVENT
 * is "syscall", "call" or "crash"; after a crash, it is the parent that goes on. Prints the id of
 * the thread that caused it.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long total;

__attribute__((noipa)) static void before(void)
{
	total++;
}

__attribute__((noipa)) static void mark(void)
{
	total++;
}

__attribute__((noipa)) static void after(void)
{
	total++;
}

static void cause(const char *event, long count)
{
	printf("%d\n", gettid());
	fflush(stdout);
	for (int i = 0; i < 300; i++)
		before();
	while (count--)
		if (strcmp(event, "syscall") == 0)
			getpgid(4242424);
		else if (strcmp(event, "call") == 0)
			mark();
		else
			*(volatile int *)(total - 300) = 0;
}

int main(int argc, char **argv)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(1, &set);
	if (argc != 4 || sched_setaffinity(0, sizeof(set), &set) < 0)
		return 2;
	if (strcmp(argv[1], "crash") == 0 && fork() > 0)
		wait(NULL);
	else
		cause(argv[1], atol(argv[2]));
	for (long i = atol(argv[3]); i > 0; i--)
		after();
	return 0;
}
