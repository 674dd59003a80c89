/* Usage: process_load storm PROCESSES    run that many short programs, on every CPU at once
 *        process_load forks PROCESSES    the same by vfork, without exec
 *        process_load crowd PROCESSES    keep that many programs alive until standard input ends
 *        process_load wide MAPPINGS      make that many, and then fork
 *        process_load grace FILES        map new files; print the microseconds until each is opened
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/util.h"

#define WIDE_FORKS 2000
#define MAPPINGS_AT_ONCE 500
#define GRACE_PATIENCE_MS 2000
#define GRACE_PAUSE_US 100000

static void run_one(const char *program)
{
	int child = fork();

	if (child < 0)
		err(1, "fork");
	if (!child)
		_exit(execl(program, program, NULL));
}

static void run_nothing(void)
{
	int child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (!child)
		_exit(0);
	if (child < 0)
		err(1, "vfork");
}

static void wait_for_all(void)
{
	while (wait(NULL) > 0)
		continue;
}

static void storm(const char *program, long count)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);

	for (long cpu = 0; cpu < cpus; cpu++) {
		if (fork())
			continue;
		for (long i = 0; i < count / cpus; i++) {
			if (program)
				run_one(program);
			else
				run_nothing();
			wait(NULL);
		}
		_exit(0);
	}
	wait_for_all();
}

static void crowd(long count)
{
	for (long i = 0; i < count; i++)
		run_one("/bin/cat");
	puts("ready");
	fflush(stdout);
	wait_for_all();
}

/* vfork spares the kernel the copy of the mappings, and is the same to the daemon. */
static void wide(long mappings)
{
	AUTO_FD int fd = open("/bin/true", O_RDONLY);

	for (long i = 0; i < mappings; i++) {
		void *page = mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE, fd, 0);

		if (page == MAP_FAILED)
			err(1, "mmap");
		if (i % MAPPINGS_AT_ONCE == 0)
			g_usleep(GRACE_PAUSE_US / 4);
	}
	for (int i = 0; i < WIDE_FORKS; i++) {
		run_nothing();
		wait(NULL);
	}
}

static int64_t time_until_opened(const char *path, int watcher)
{
	AUTO_FD int fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
	struct pollfd opened = { .fd = watcher, .events = POLLIN };
	int64_t mapped_us;
	char events[4096];

	if (!write_all(fd, path, strlen(path)) ||
	    inotify_add_watch(watcher, path, IN_OPEN | IN_ONESHOT) < 0)
		err(1, "%s", path);
	while (read(watcher, events, sizeof(events)) > 0)
		continue;
	mapped_us = g_get_monotonic_time();
	if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED ||
	    poll(&opened, 1, GRACE_PATIENCE_MS) != 1)
		errx(1, "%s was not opened", path);
	return g_get_monotonic_time() - mapped_us;
}

static void grace(long files)
{
	AUTO_FD int watcher = inotify_init1(IN_NONBLOCK);

	for (int i = 0; i < files; i++) {
		g_autofree char *path = g_strdup_printf("new-%d-%d", getpid(), i);

		g_usleep((gulong)g_random_int_range(GRACE_PAUSE_US / 2, GRACE_PAUSE_US));
		printf("%" PRId64 "\n", time_until_opened(path, watcher));
	}
}

int main(int argc, char **argv)
{
	long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;

	if (argc != 3)
		return EXIT_USAGE;
	if (strcmp(argv[1], "grace") == 0)
		grace(count);
	else if (strcmp(argv[1], "wide") == 0)
		wide(count);
	else if (strcmp(argv[1], "crowd") == 0)
		crowd(count);
	else
		storm(strcmp(argv[1], "storm") == 0 ? "/bin/true" : NULL, count);
	return 0;
}
