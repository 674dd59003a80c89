/* Usage: service ACTION...
 *
 * Does what trigger rules wait for. The actions:
 *
 *   crash, abort     die in parse_header(), called by way of handle_crash()
 *   survive          take SIGSEGV in a handler, and go on
 *   request MS       call handle_request(), which takes so long
 *   thread MS        the same in a new thread, whose id it prints
 *   nested MS        the same from within three calls of itself
 *   quick N          call it N times, without delay
 *   exit             call it, and exit inside
 *   ask REASON       trigger through backtrail.h; prints whether a daemon was told
 *   storm N          do that N times
 *   name NAME        rename the process
 *   spin US          stay on the CPU for so long
 *   wait             read a line
 */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

#include "include/backtrail.h"

static struct backtrail recorder;
static int *volatile nowhere;
static sigjmp_buf recovery;

#ifdef PADDING
/* Another version of the program, with everything somewhere else. */
__attribute__((noipa, used)) static void padding(void)
{
	__asm__ volatile(".rept 101\nnop\n.endr");
}
#endif

static inline __attribute__((always_inline)) int checksum(int value)
{
	return value * 31 + (nowhere != NULL);
}

__attribute__((noipa)) static int parse_header(int by_abort)
{
	if (by_abort)
		abort();
	return checksum(*nowhere);
}

__attribute__((noipa)) static int handle_crash(int by_abort)
{
	return parse_header(by_abort) + 1;
}

__attribute__((noipa)) static int wait_for_disk(long ms)
{
	return usleep((useconds_t)ms * 1000) + 1;
}

__attribute__((noipa)) static int handle_request(long ms, int depth)
{
	if (ms < 0)
		_exit(0);
	if (depth)
		return handle_request(0, 0) + handle_request(ms, depth - 1);
	return ms ? wait_for_disk(ms) + 1 : 0;
}

static void *request_in_thread(void *ms)
{
	printf("%d\n", gettid());
	handle_request(*(long *)ms, 0);
	return NULL;
}

static void recover(int number)
{
	siglongjmp(recovery, number);
}

static void survive(void)
{
	signal(SIGSEGV, recover);
	if (!sigsetjmp(recovery, 1))
		handle_crash(0);
	signal(SIGSEGV, SIG_DFL);
}

/* The last one that gets through tells the daemon how many did not. */
static void storm(long count)
{
	for (long i = 1; i < count; i++)
		backtrail_trigger(&recorder, "storm");
	usleep(500 * 1000);
	backtrail_trigger(&recorder, "storm");
}

static long long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void spin(long us)
{
	for (long long end = now_us() + us; now_us() < end;)
		;
}

static void act_with(const char *action, const char *argument)
{
	long number = atol(argument);
	pthread_t thread;

	if (strcmp(action, "request") == 0 || strcmp(action, "nested") == 0)
		handle_request(number, *action == 'n' ? 3 : 0);
	else if (strcmp(action, "thread") == 0 &&
		 !pthread_create(&thread, NULL, request_in_thread, &number))
		pthread_join(thread, NULL);
	else if (strcmp(action, "quick") == 0)
		while (number-- > 0)
			handle_request(0, 0);
	else if (strcmp(action, "ask") == 0)
		printf("%d\n", backtrail_trigger(&recorder, argument));
	else if (strcmp(action, "storm") == 0)
		storm(number);
	else if (strcmp(action, "name") == 0)
		prctl(PR_SET_NAME, argument);
	else if (strcmp(action, "spin") == 0)
		spin(number);
	else
		exit(2);
}

int main(int argc, char **argv)
{
	char line[16];

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (backtrail_open(&recorder) < 0)
		return 1;
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "crash") == 0 || strcmp(argv[i], "abort") == 0)
			handle_crash(*argv[i] == 'a');
		else if (strcmp(argv[i], "survive") == 0)
			survive();
		else if (strcmp(argv[i], "exit") == 0)
			handle_request(-1, 0);
		else if (strcmp(argv[i], "wait") == 0)
			puts(fgets(line, sizeof(line), stdin) ? "awake" : "alone");
		else if (++i < argc)
			act_with(argv[i - 1], argv[i]);
	}
	return 0;
}
