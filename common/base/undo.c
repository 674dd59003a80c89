#include "common/base/undo.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/util.h"

static const int endings[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ };

static pid_t remover;
static int to_remover = -1;

/* Each path ends with a zero byte, and an empty one cancels them all. */
G_NORETURN static void become_remover(int input)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new();
	FILE *stream;

	dup2(input, STDIN_FILENO);
	close_range(STDOUT_FILENO, ~0U, 0);
	stream = fdopen(STDIN_FILENO, "r");
	for (char *path = NULL; stream && getdelim(&path, &(size_t){ 0 }, '\0', stream) > 0;) {
		if (!*path)
			_exit(0);
		g_ptr_array_add(paths, g_steal_pointer(&path));
	}
	for (unsigned i = paths->len; i-- > 0;)
		remove(paths->pdata[i]);
	_exit(0);
}

void undo_run(void)
{
	if (to_remover < 0)
		return;
	close_fd(&to_remover);
	TEMP_FAILURE_RETRY(waitpid(remover, NULL, 0));
}

/* So that all is gone by the time that the shell goes on. */
static void undo_and_end(int number)
{
	undo_run();
	raise(number);
}

/* The remover blocks every signal and leaves the process group, to outlive what ends its parent. */
static void start_remover(void)
{
	sigset_t all, before;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	remover = fork();
	if (remover == 0)
		become_remover(ends[0]);
	if (remover > 0) {
		setpgid(remover, remover);
		to_remover = g_steal_fd(&ends[1]);
	}
	close_fd(&ends[0]);
	close_fd(&ends[1]);
	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
		struct sigaction action;

		if (sigaction(endings[i], NULL, &action) < 0 || action.sa_handler != SIG_DFL)
			continue;
		action = (struct sigaction){ .sa_handler = undo_and_end,
					     .sa_mask = all,
					     .sa_flags = (int)SA_RESETHAND };
		sigaction(endings[i], &action, NULL);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
}

void undo_add(const char *path)
{
	if (to_remover < 0)
		start_remover();
	write_all(to_remover, path, strlen(path) + 1);
}

void undo_forget(void)
{
	write_all(to_remover, "", 1);
	undo_run();
}
