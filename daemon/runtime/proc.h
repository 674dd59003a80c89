/* Reading /proc. Processes come and go, so a failure is an ordinary result and has no message. */
#pragma once

#include "common/base/util.h"

/* Open /proc/@pid/@name. Returns -1 on failure, with errno set. */
int proc_open(int pid, const char *name, int flags);

/* The text of /proc/@pid/@name, or NULL. */
char *proc_read(int pid, const char *name);
char *proc_read_comm(int tid);

/* The last number on the line @field of /proc/@pid/status, or -1. */
int proc_status_number(int pid, const char *field);

/* The fields of a thread's `stat` from its state on; none on failure. */
GStrv proc_stat_fields(int pid, int tid);
/* How long ago the process @pid began, or -1. */
int64_t proc_age_ns(int pid);

/* The thread of @pid that calls itself @inner_tid in its own PID namespace, or -1. */
int proc_outer_tid(int pid, int inner_tid);

/* How far this process's CLOCK_MONOTONIC is ahead of the host's. */
int64_t time_namespace_offset(void);

/* The ints that name the entries of @directory, or NULL. */
GArray *proc_list_ids(const char *directory);

/* Open @path as the process with the root @root_fd sees it, through no symbolic link, and with any
 * further flags of openat2() in @resolve. The descriptor is O_PATH, so no device or FIFO is ever
 * opened. Returns -1 on failure.
 */
int open_in_root(int root_fd, const char *path, uint64_t resolve);

/* A descriptor for reading the regular file behind @path_fd, or -1. Never waits for a lease. */
int reopen_regular(int path_fd);
