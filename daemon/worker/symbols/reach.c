#include "daemon/worker/symbols/reach.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/worker/symbols/elf_file.h"

#define PATIENCE_MS 5000

static bool stays_on_root(const char *path)
{
	const struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV };
	AUTO_FD int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

	return fd >= 0 || errno == ENOENT || errno == EACCES;
}

/* It keeps no descriptor by which anybody waits for the worker, but for @done as its input. */
G_NORETURN static void be_scout(const char *path, int done)
{
	char first;
	int fd;

	dup2(done, STDIN_FILENO);
	close_range(STDIN_FILENO + 1, ~0U, 0);
	fd = open_regular(path);
	_exit(read(fd, &first, 1) < 0 || close(fd) < 0);
}

/* A process, since a thread that cannot be killed would keep the worker from ending. */
static bool scout_returns(const char *path)
{
	struct pollfd done = { .events = POLLIN };
	bool returned;
	int ends[2];
	pid_t scout;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return false;
	scout = fork();
	if (scout == 0)
		be_scout(path, ends[1]);
	close(ends[1]);
	done.fd = ends[0];
	returned = scout > 0 && TEMP_FAILURE_RETRY(poll(&done, 1, PATIENCE_MS)) > 0;
	close(ends[0]);
	if (scout > 0) {
		kill(scout, SIGKILL);
		waitpid(scout, NULL, returned ? 0 : WNOHANG);
	}
	return returned;
}

bool path_answers(const char *path)
{
	static GMutex lock;
	static bool met_dead_mount;
	HOLD(&lock);

	if (stays_on_root(path))
		return true;
	met_dead_mount = met_dead_mount || !scout_returns(path);
	return !met_dead_mount;
}
