#include "daemon/runtime/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/file_stamp.h"
#include "common/base/sysfs.h"

#define PROC_PATH_MAX 96
#define FIELD_START_TICKS 19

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

GStrv proc_stat_fields(int pid, int tid)
{
	g_autofree char *name = g_strdup_printf("task/%d/stat", tid);
	g_autofree char *text = proc_read(pid, name);
	const char *rest = text ? g_strrstr(text, ") ") : NULL;

	return g_strsplit(rest ? rest + 2 : "", " ", -1);
}

int64_t proc_age_ns(int pid)
{
	g_auto(GStrv) fields = proc_stat_fields(pid, pid);
	struct timespec now;

	if (g_strv_length(fields) <= FIELD_START_TICKS || clock_gettime(CLOCK_BOOTTIME, &now) < 0)
		return -1;
	return timespec_ns(now) - g_ascii_strtoll(fields[FIELD_START_TICKS], NULL, 10) *
					  (NS_PER_S / sysconf(_SC_CLK_TCK));
}

/* The file is about the namespace of children, which before Linux 6.2 an exec does not enter. */
static void *read_time_offset(void *offset_ns)
{
	g_autofree char *own = g_file_read_link("/proc/self/ns/time", NULL);
	g_autofree char *next = g_file_read_link("/proc/self/ns/time_for_children", NULL);
	g_autofree char *text = NULL;
	char *rest;

	if (g_strcmp0(own, next) != 0 ||
	    !g_file_get_contents("/proc/self/timens_offsets", &text, NULL, NULL))
		return offset_ns;
	/* Its first line is "monotonic SECONDS NANOSECONDS". */
	*(int64_t *)offset_ns = strtoll(strchrnul(text, ' '), &rest, 10) * NS_PER_S;
	*(int64_t *)offset_ns += strtoll(rest, NULL, 10);
	return offset_ns;
}

int64_t time_namespace_offset(void)
{
	static GOnce once = G_ONCE_INIT;
	static int64_t offset_ns;

	return *(int64_t *)g_once(&once, read_time_offset, &offset_ns);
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

/* The last number of NSpid is what a thread calls itself. */
static bool calls_itself(int pid, int tid, int inner_tid)
{
	return sysfs_exists("/proc/%d/task/%d", pid, tid) &&
	       proc_status_number(tid, "NSpid") == inner_tid;
}

/* Threads are listed oldest first, so their own numbers rise too, until those wrap around. */
static int bisect_threads(const GArray *tids, int wanted)
{
	for (unsigned low = 0, high = tids->len; low < high;) {
		const unsigned middle = low + (high - low) / 2;
		const int inner_tid = proc_status_number(g_array_index(tids, int, middle), "NSpid");

		if (inner_tid == wanted)
			return g_array_index(tids, int, middle);
		if (inner_tid < wanted)
			low = middle + 1;
		else
			high = middle;
	}
	return -1;
}

int proc_outer_tid(int pid, int inner_tid)
{
	g_autofree char *directory = g_strdup_printf("/proc/%d/task", pid);
	g_autoptr(GArray) tids = NULL;
	int tid;

	if (calls_itself(pid, inner_tid, inner_tid))
		return inner_tid;
	tids = proc_list_ids(directory);
	tid = tids ? bisect_threads(tids, inner_tid) : -1;
	for (unsigned i = 0; tids && tid < 0 && i < tids->len; i++)
		if (calls_itself(pid, g_array_index(tids, int, i), inner_tid))
			tid = g_array_index(tids, int, i);
	return tid;
}
