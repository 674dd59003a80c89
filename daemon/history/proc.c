#include "daemon/history/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROC_PATH_MAX 96

int proc_open(int pid, const char *name, int flags)
{
	char path[PROC_PATH_MAX];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, flags | O_CLOEXEC);
}

char *proc_read(int pid, const char *name)
{
	char path[PROC_PATH_MAX], *text;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return g_file_get_contents(path, &text, NULL, NULL) ? text : NULL;
}

char *proc_read_comm(int tid)
{
	char *comm = proc_read(tid, "comm");

	if (comm && *comm)
		comm[strlen(comm) - 1] = '\0';
	return comm;
}

int proc_status_number(int pid, const char *field)
{
	g_autofree char *status = proc_read(pid, "status");
	g_autofree char *label = g_strdup_printf("\n%s:\t", field);
	char *line = status ? strstr(status, label) : NULL;

	if (!line)
		return -1;
	*strchrnul(line + 1, '\n') = '\0';
	return (int)strtol(strrchr(line, '\t'), NULL, 10);
}

GArray *proc_list_ids(const char *directory)
{
	g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
	GArray *ids = entries ? g_array_new(false, false, sizeof(int)) : NULL;
	const char *name;

	while (entries && (name = g_dir_read_name(entries))) {
		int id = (int)strtol(name, NULL, 10);

		if (id > 0)
			g_array_append_val(ids, id);
	}
	return ids;
}

int open_in_root(int root_fd, const char *path, uint64_t resolve)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | resolve };

	return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
}

int reopen_regular(int path_fd)
{
	char path[PROC_PATH_MAX];
	struct stat status;

	if (path_fd < 0 || fstat(path_fd, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = EINVAL;
		return -1;
	}
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", path_fd);
	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}
