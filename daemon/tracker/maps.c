#include "daemon/tracker/maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "daemon/runtime/guarded_call.h"
#include "daemon/runtime/proc.h"

static void entry_clear(void *entry)
{
	g_free((char *)((struct maps_entry *)entry)->file.path);
}

/* The kernel escapes nothing but newlines. */
static char *unescape_path(char *path)
{
	GString *text = g_string_new_len(path, (ssize_t)strcspn(path, "\n"));

	g_string_replace(text, "\\012", "\n", 0);
	return g_string_free(text, false);
}

/* "START-END rwxp OFFSET MAJOR:MINOR INODE   PATH" */
static bool parse_line(char *line, bool executable, struct maps_entry *ret)
{
	char *flags = strchr(line, ' '), *at;
	unsigned major, minor;

	if (!flags || strnlen(flags, 6) < 6 || (executable && flags[3] != 'x'))
		return false;
	*ret = (struct maps_entry){ .start = strtoull(line, &at, 16) };
	ret->end = strtoull(at + 1, NULL, 16);
	ret->file.executable = flags[3] == 'x';
	ret->is_writable = flags[2] == 'w';
	ret->file.shared = flags[4] == 's';
	ret->offset = strtoull(flags + 5, &at, 16);
	major = (unsigned)strtoul(at, &at, 16);
	minor = (unsigned)strtoul(at + (*at == ':'), &at, 16);
	ret->file.device = makedev(major, minor);
	ret->file.inode = strtoull(at, &at, 10);
	ret->file.path = unescape_path(at + strspn(at, " "));
	return true;
}

GArray *maps_new(void)
{
	GArray *entries = g_array_new(false, false, sizeof(struct maps_entry));

	g_array_set_clear_func(entries, entry_clear);
	return entries;
}

GArray *maps_read(int tid, bool executable)
{
	GArray *entries = maps_new();
	int fd = proc_open(tid, "maps", O_RDONLY);
	g_autoptr(FILE) file = fd < 0 ? NULL : fdopen(fd, "r");
	g_autofree char *line = NULL;
	struct maps_entry entry;
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0)
		if (parse_line(line, executable, &entry))
			g_array_append_val(entries, entry);
	return entries;
}

struct maps_request {
	int tid;
	bool executable;
	GArray *entries;
};

static void run_request(void *context)
{
	struct maps_request *request = context;

	request->entries = maps_read(request->tid, request->executable);
}

static void request_free(void *request)
{
	g_clear_pointer(&((struct maps_request *)request)->entries, g_array_unref);
	g_free(request);
}

GArray *maps_read_unless_stuck(int tid, bool executable)
{
	g_autofree char *subject = g_strdup_printf("maps of %d", tid);
	struct maps_request *request = g_new(struct maps_request, 1);
	GArray *entries;

	*request = (struct maps_request){ tid, executable, NULL };
	if (!guarded_call_run(
		    (struct guarded_call){ run_request, request_free, request, subject, 0 }))
		return NULL;
	entries = g_steal_pointer(&request->entries);
	request_free(request);
	return entries;
}
