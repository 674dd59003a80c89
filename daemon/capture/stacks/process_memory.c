#include "daemon/capture/stacks/process_memory.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "daemon/runtime/proc.h"

int process_memory_open(int pid, int tid)
{
	g_autofree char *name = g_strdup_printf("task/%d/mem", tid);

	return proc_open(pid, name, O_RDONLY);
}

size_t process_memory_read(int memory, uint64_t address, void *to, size_t size)
{
	const ssize_t done = pread(memory, to, size, (off_t)address);

	return (size_t)MAX(done, 0);
}

GArray *process_mappings(int tid)
{
	GArray *mappings = g_array_new(false, false, sizeof(struct mapped_range));
	g_autofree char *text = proc_read(tid, "maps");
	char *unread = text;

	for (char *line; (line = strsep(&unread, "\n")) && *line;) {
		struct mapped_range range = { .start = g_ascii_strtoull(line, &line, 16) };

		range.end = g_ascii_strtoull(line + (*line == '-'), &line, 16);
		range.is_code = g_str_has_prefix(line, " r-x") || g_str_has_prefix(line, " rwx");
		range.is_guard = g_str_has_prefix(line, " ---");
		range.is_first_stack = g_str_has_suffix(line, " [stack]");
		g_array_append_val(mappings, range);
	}
	return mappings;
}

static int compare_with_range(const void *address, const void *element)
{
	const struct mapped_range *range = element;

	return (*(const uint64_t *)address >= range->end) -
	       (*(const uint64_t *)address < range->start);
}

const struct mapped_range *mapped_range_at(const GArray *mappings, uint64_t address)
{
	return mappings->len ? bsearch(&address, mappings->data, mappings->len,
				       sizeof(struct mapped_range), compare_with_range)
			     : NULL;
}
