#include "client/doctor/report/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/sysfs.h"

#define CGROUPS "/sys/fs/cgroup"
#define REMOVAL_TRIES 250
#define REMOVAL_PAUSE_US 20000

/* Below doctor's own, so that it stays within what the service manager has given out. */
static char *choose_cgroup(const char *directory)
{
	g_autofree char *groups = sysfs_text("/proc/self/cgroup");
	g_autofree char *name = g_path_get_basename(directory);
	g_auto(GStrv) lines = g_strsplit(groups ?: "", "\n", -1);

	for (char **line = lines; *line && sysfs_exists(CGROUPS "/cgroup.controllers"); line++)
		if (g_str_has_prefix(*line, "0::/"))
			return g_build_filename(*line + strlen("0::"), name, NULL);
	return NULL;
}

static bool remove_all(const struct workspace *workspace)
{
	g_autofree char *cgroup = g_strconcat(CGROUPS, workspace->cgroup, NULL);
	const bool is_gone = !workspace->cgroup || rmdir(cgroup) == 0 || errno != EBUSY;

	return remove_tree(workspace->directory, NULL) && is_gone;
}

/* The workload and the decoder may outlive their parents by a moment. */
G_NORETURN static void become_janitor(const struct workspace *workspace, int lease)
{
	char byte;

	dup2(lease, STDIN_FILENO);
	close_range(STDOUT_FILENO, ~0U, 0);
	while (read(STDIN_FILENO, &byte, 1) > 0)
		continue;
	for (int i = 0; i < REMOVAL_TRIES && !remove_all(workspace); i++)
		g_usleep(REMOVAL_PAUSE_US);
	_exit(0);
}

/* It blocks every signal and leaves the process group, to outlive what ends doctor. */
static bool start_janitor(struct workspace *workspace, GError **error)
{
	sigset_t all, before;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot make a pipe");
	workspace->lease = ends[1];
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	workspace->janitor = fork();
	if (workspace->janitor == 0)
		become_janitor(workspace, ends[0]);
	if (workspace->janitor > 0)
		setpgid(workspace->janitor, workspace->janitor);
	else
		set_error_errno(error, "cannot start a process");
	sigprocmask(SIG_SETMASK, &before, NULL);
	close_fd(&ends[0]);
	return workspace->janitor > 0;
}

static void make_cgroup(struct workspace *workspace)
{
	g_autofree char *path = g_strconcat(CGROUPS, workspace->cgroup, NULL);

	if (!workspace->cgroup) {
		workspace->why_no_cgroup = g_strdup("cgroup v2 is not mounted at " CGROUPS);
	} else if (mkdir(path, 0755) < 0) {
		workspace->why_no_cgroup =
			g_strconcat("no cgroup can be made: ", g_strerror(errno), NULL);
		g_clear_pointer(&workspace->cgroup, g_free);
	}
}

struct workspace *workspace_new(GError **error)
{
	AUTO(workspace) struct workspace *workspace = g_new(struct workspace, 1);

	*workspace =
		(struct workspace){ g_dir_make_tmp("backtrail-doctor-XXXXXX", error), .lease = -1 };
	if (!workspace->directory)
		return NULL;
	workspace->cgroup = choose_cgroup(workspace->directory);
	if (!start_janitor(workspace, error)) {
		rmdir(workspace->directory);
		return NULL;
	}
	make_cgroup(workspace);
	return g_steal_pointer(&workspace);
}

void workspace_free(struct workspace *workspace)
{
	close_fd(&workspace->lease);
	if (workspace->janitor > 0)
		waitpid(workspace->janitor, NULL, 0);
	g_free(workspace->directory);
	g_free(workspace->cgroup);
	g_free(workspace->why_no_cgroup);
	g_free(workspace);
}

bool workspace_admit(const struct workspace *workspace, int pid, GError **error)
{
	g_autofree char *path = g_strconcat(CGROUPS, workspace->cgroup, "/cgroup.procs", NULL);
	AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);

	return (fd >= 0 && dprintf(fd, "%d\n", pid) > 0) ||
	       fail_errno(error, "the workload cannot enter its cgroup");
}
