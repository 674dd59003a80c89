/* Small files of /sys and /proc, and the kernel's lists of CPUs. */
#pragma once

#include <sched.h>

#include "common/base/util.h"

/* The text of the file at the formatted path, without space around it, or NULL. */
char *sysfs_text(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The decimal or 0x number in it, or @absent. */
int64_t sysfs_number(int64_t absent, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool sysfs_exists(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Add the CPUs of a list such as "0-3,8" to @set. */
bool cpu_list_parse(const char *text, cpu_set_t *set, GError **error);
/* The CPUs that are "online" or "present", by the sysfs at @sys. */
cpu_set_t cpus_in_state(const char *sys, const char *state);

static inline bool cpu_in(int cpu, const cpu_set_t *set)
{
	return CPU_ISSET((size_t)cpu, set);
}
