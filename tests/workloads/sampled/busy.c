/* busy MODE [NUMBER]: a program whose stacks and use of time are known. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile unsigned long sink;
static void (*volatile nothing)(void);
static long number;

static inline __attribute__((always_inline)) long cpu_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* Compilers give such a function no frame, so the kernel's chain lacks its caller. */
KEEP static void leaf(void)
{
	for (int i = 0; i < 100000; i++)
		sink += (unsigned long)i;
}

KEEP static void heavy(long ms)
{
	for (long end = cpu_ms() + ms; cpu_ms() < end;)
		leaf();
}

KEEP static void light(long ms)
{
	for (long end = cpu_ms() + ms; cpu_ms() < end;)
		leaf();
}

/* Its frame is larger than a sample's copy of the stack. */
KEEP static void roomy(long ms)
{
	volatile char room[4096];

	room[0] = 1;
	heavy(ms * 3 / 4);
	light(ms / 4);
	sink += (unsigned long)room[0];
}

KEEP static void *work(void *unused)
{
	roomy(number);
	return unused;
}

KEEP static void descend(long levels)
{
	volatile char room[64];

	room[0] = 1;
	if (levels)
		descend(levels - 1);
	else
		heavy(200);
	sink += (unsigned long)room[0];
}

KEEP static void fault(const char *how)
{
	if (strcmp(how, "abort") == 0)
		abort();
	if (strcmp(how, "call") == 0)
		nothing();
	*(volatile int *)sink = 1;
}

KEEP static void *doomed(void *how)
{
	fault(how);
	return NULL;
}

KEEP static void touch_pages(long pages)
{
	for (size_t size = (size_t)getpagesize(); pages--;) {
		char *page = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		*page = 1;
		munmap(page, size);
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;

	number = argc > 2 ? atol(argv[2]) : 0;
	if (strcmp(argv[1], "work") == 0)
		work(NULL);
	else if (strcmp(argv[1], "deep") == 0)
		descend(number);
	else if (strcmp(argv[1], "pages") == 0)
		touch_pages(number);
	else if (strcmp(argv[1], "count") == 0)
		while (number--)
			leaf();
	else if (strcmp(argv[1], "thread") != 0)
		doomed(argv[1]);
	else if (pthread_create(&thread, NULL, doomed, "store") == 0)
		pthread_join(thread, NULL);
	return 0;
}
