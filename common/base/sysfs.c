#include "common/base/sysfs.h"

#include <string.h>
#include <unistd.h>

char *sysfs_text(const char *format, ...)
{
	g_autofree char *path = NULL;
	char *text;

	FORMAT_ARGUMENTS(path, format);
	return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

int64_t sysfs_number(int64_t absent, const char *format, ...)
{
	g_autofree char *path = NULL, *text = NULL;

	FORMAT_ARGUMENTS(path, format);
	text = sysfs_text("%s", path);
	return text && *text ? g_ascii_strtoll(text, NULL, 0) : absent;
}

bool sysfs_exists(const char *format, ...)
{
	g_autofree char *path = NULL;

	FORMAT_ARGUMENTS(path, format);
	return access(path, F_OK) == 0;
}

static bool parse_cpu(char *text, guint64 *ret_cpu)
{
	return g_ascii_string_to_unsigned(g_strstrip(text), 10, 0, CPU_SETSIZE - 1, ret_cpu, NULL);
}

static bool add_range(const char *text, cpu_set_t *set)
{
	g_auto(GStrv) ends = g_strsplit(text, "-", 2);
	guint64 first, last;

	if (!ends[0] || !parse_cpu(ends[0], &first) || !parse_cpu(ends[1] ?: ends[0], &last) ||
	    last < first)
		return false;
	for (size_t cpu = first; cpu <= last; cpu++)
		CPU_SET(cpu, set);
	return true;
}

bool cpu_list_parse(const char *text, cpu_set_t *set, GError **error)
{
	g_auto(GStrv) ranges = g_strsplit(text, ",", -1);
	bool valid = ranges[0];

	for (char **range = ranges; valid && *range; range++)
		valid = add_range(*range, set);
	return valid || fail(error, "'%s' is no list of CPUs from 0 to %d, such as 0-3,8", text,
			     CPU_SETSIZE - 1);
}

cpu_set_t cpus_in_state(const char *sys, const char *state)
{
	g_autofree char *text = sysfs_text("%s/devices/system/cpu/%s", sys, state);
	cpu_set_t set;

	CPU_ZERO(&set);
	if (text)
		cpu_list_parse(text, &set, NULL);
	return set;
}
