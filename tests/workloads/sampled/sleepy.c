/* sleepy [chatter THREADS MS]: a program whose sleeps are known. It prints a line for each role:
 * its name, its thread, and how many nanoseconds its sleep took by its own clock. It then stays
 * asleep in parked() until it is killed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define NAPS 10
#define ROUND_TRIPS 2000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int stop, held;
static int there[2], back[2];

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void tell(const char *role, long since)
{
	printf("%s %d %ld\n", role, gettid(), now() - since);
}

/* These two are what a timer interrupts, in user code and in the kernel. They never sleep. */
static void *spin(void *unused)
{
	const long start = now();

	while (!stop)
		;
	tell("spinner", start);
	return unused;
}

static void *spin_in_kernel(void *unused)
{
	static char zeros[1 << 16];
	const int fd = open("/dev/zero", O_RDONLY);

	while (!stop && read(fd, zeros, sizeof(zeros)) > 0)
		;
	return unused;
}

KEEP static void nap(void)
{
	volatile char secret[64];

	for (size_t i = 0; i < sizeof(secret); i++)
		secret[i] = "hunter2!"[i % 8];
	usleep(30000);
	secret[0] = 0;
}

KEEP static void naps(void)
{
	for (int i = 0; i < NAPS; i++)
		nap();
}

KEEP static void *hold_lock(void *unused)
{
	const long start = now();

	pthread_mutex_lock(&lock);
	held = 1;
	usleep(300000);
	pthread_mutex_unlock(&lock);
	tell("owner", start);
	return unused;
}

KEEP static void want_lock(void)
{
	const long start = now();

	pthread_mutex_lock(&lock);
	tell("waiter", start);
}

/* It answers at once, but for the last time. */
static void *echo(void *unused)
{
	char byte;

	for (int i = 1; i <= ROUND_TRIPS && read(there[0], &byte, 1) == 1; i++) {
		if (i == ROUND_TRIPS)
			usleep(250000);
		if (write(back[1], &byte, 1) != 1)
			abort();
	}
	tell("echo", now());
	return unused;
}

KEEP static void ask(void)
{
	char byte = 0;

	if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
		abort();
}

KEEP static void parked(void)
{
	tell("parked", now());
	fflush(stdout);
	pause();
	abort();
}

static void *chatter(void *unused)
{
	while (!stop)
		usleep(11000);
	return unused;
}

static void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET((size_t)sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

int main(int argc, char **argv)
{
	pthread_t thread, other;

	if (argc == 4) {
		for (long i = atol(argv[2]); i > 0; i--)
			pthread_create(&thread, NULL, chatter, NULL);
		return usleep((useconds_t)atol(argv[3]) * 1000);
	}
	stay_on_this_cpu();
	pthread_create(&thread, NULL, spin, NULL);
	pthread_create(&other, NULL, spin_in_kernel, NULL);
	naps();
	stop = 1;
	pthread_join(thread, NULL);
	pthread_join(other, NULL);

	pthread_create(&thread, NULL, hold_lock, NULL);
	while (!held)
		sched_yield();
	want_lock();
	pthread_join(thread, NULL);

	if (pipe(there) < 0 || pipe(back) < 0)
		abort();
	pthread_create(&thread, NULL, echo, NULL);
	for (int i = 0; i < ROUND_TRIPS; i++)
		ask();
	pthread_join(thread, NULL);
	parked();
}
