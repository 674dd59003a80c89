#include "daemon/runtime/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/perf/perf_event.h"
#include "daemon/runtime/kernel_features.h"

#define TRACEFS "/sys/kernel/tracing"
#define FIELD_PATTERN \
	"field:([^;]*?)(\\w+)(\\[[^]]*\\])?;\\s*offset:(\\d+);\\s*size:(\\d+);\\s*signed:(\\d)"

struct field {
	char *name;
	enum { FIELD_OTHER, FIELD_INTEGER, FIELD_TEXT, FIELD_TEXT_ELSEWHERE } type;
	size_t offset, size;
	bool is_signed;
};

/* Where it is not mounted, make a mount that is attached nowhere and ends with the descriptor. */
int tracefs_open(bool writable)
{
	AUTO_FD int context = -1;

	if (access(TRACEFS "/events", writable ? W_OK : F_OK) == 0 ||
	    (errno != ENOENT && errno != EROFS))
		return open(TRACEFS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* glibc wraps these only from 2.36. */
	context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC,
			    writable ? 0 : MOUNT_ATTR_RDONLY);
}

static void add_field(struct tracepoint *tracepoint, const GMatchInfo *match)
{
	g_auto(GStrv) parts = g_match_info_fetch_all(match);
	struct field field = {
		.name = g_strdup(parts[2]),
		.offset = g_ascii_strtoull(parts[4], NULL, 10),
		.size = g_ascii_strtoull(parts[5], NULL, 10),
		.is_signed = *parts[6] == '1',
	};

	if (g_str_has_prefix(parts[1], "__data_loc"))
		field.type = strstr(parts[1], "char") ? FIELD_TEXT_ELSEWHERE : FIELD_OTHER;
	else if (*parts[3])
		field.type = g_str_has_prefix(parts[1], "char") ? FIELD_TEXT : FIELD_OTHER;
	/* Pointers are left out: a reason goes to the journal, and they are kernel addresses. */
	else if (field.size && field.size <= sizeof(int64_t) && !strchr(parts[1], '*'))
		field.type = FIELD_INTEGER;
	g_array_append_val(tracepoint->fields, field);
}

static void field_clear(void *field)
{
	g_free(((struct field *)field)->name);
}

static struct tracepoint *parse_format(const char *name, const char *format)
{
	g_autoptr(GRegex) pattern = g_regex_new(FIELD_PATTERN, G_REGEX_RAW, 0, NULL);
	struct tracepoint *tracepoint = g_new0(struct tracepoint, 1);
	const char *id = strstr(format, "\nID: ");
	g_autoptr(GMatchInfo) match = NULL;

	tracepoint->name = g_strdup(name);
	tracepoint->id = id ? g_ascii_strtoull(id + strlen("\nID: "), NULL, 10) : 0;
	tracepoint->fields = g_array_new(false, false, sizeof(struct field));
	g_array_set_clear_func(tracepoint->fields, field_clear);
	for (g_regex_match(pattern, format, 0, &match); g_match_info_matches(match);
	     g_match_info_next(match, NULL))
		add_field(tracepoint, match);
	return tracepoint;
}

struct tracepoint *tracepoint_find(const char *name, GError **error)
{
	g_autofree char *directory = g_strdelimit(g_strdup(name), ":", '/'), *format = NULL;
	AUTO_FD int tracefs = tracefs_open(false);

	if (tracefs < 0) {
		set_error_errno(error, "cannot read the kernel's tracepoints (tracefs)");
		return NULL;
	}
	format = sysfs_text("/proc/self/fd/%d/events/%s/format", tracefs, directory);
	if (!format) {
		set_error(error, ENOENT, "this kernel has no tracepoint %s", name);
		return NULL;
	}
	return parse_format(name, format);
}

void tracepoint_free(struct tracepoint *tracepoint)
{
	if (!tracepoint)
		return;
	g_array_unref(tracepoint->fields);
	g_free(tracepoint->name);
	g_free(tracepoint);
}

static bool field_fits(const struct field *field, const struct probe_record *sample)
{
	return field->offset + field->size <= sample->raw_size;
}

/* For a little-endian machine. */
static int64_t read_integer(const struct field *field, const struct probe_record *sample)
{
	unsigned unused_bits = (unsigned)(64 - 8 * field->size);
	uint64_t value = 0;

	memcpy(&value, sample->raw + field->offset, field->size);
	return field->is_signed ? (int64_t)(value << unused_bits) >> unused_bits : (int64_t)value;
}

static const struct field *find_integer(const struct tracepoint *tracepoint, const char *name)
{
	for (unsigned i = 0; i < tracepoint->fields->len; i++) {
		const struct field *field = &g_array_index(tracepoint->fields, struct field, i);

		if (field->type == FIELD_INTEGER && strcmp(field->name, name) == 0)
			return field;
	}
	return NULL;
}

int64_t tracepoint_integer(const struct tracepoint *tracepoint, const struct probe_record *sample,
			   const char *name)
{
	const struct field *field = find_integer(tracepoint, name);

	return field && field_fits(field, sample) ? read_integer(field, sample) : -1;
}

size_t tracepoint_offset(const struct tracepoint *tracepoint, const char *name)
{
	const struct field *field = find_integer(tracepoint, name);

	return field ? field->offset : PERF_RECORD_ROOM;
}

static void describe_field(const struct field *field, const struct probe_record *sample,
			   GString *text)
{
	size_t offset = field->offset, size = field->size;

	if (field->type == FIELD_INTEGER) {
		g_string_append_printf(text, " %s=%" PRId64, field->name,
				       read_integer(field, sample));
		return;
	}
	if (field->type == FIELD_TEXT_ELSEWHERE) {
		uint32_t place;

		memcpy(&place, sample->raw + offset, sizeof(place));
		offset = MIN(place & 0xffff, sample->raw_size);
		size = MIN(place >> 16, sample->raw_size - offset);
	}
	g_string_append_printf(text, " %s=%.*s", field->name, (int)size, sample->raw + offset);
}

char *tracepoint_describe(const struct tracepoint *tracepoint, const struct probe_record *sample)
{
	GString *text = g_string_new(tracepoint->name);

	for (unsigned i = 0; i < tracepoint->fields->len; i++) {
		const struct field *field = &g_array_index(tracepoint->fields, struct field, i);

		if (field->type != FIELD_OTHER && field_fits(field, sample) &&
		    !g_str_has_prefix(field->name, "common_"))
			describe_field(field, sample, text);
	}
	return g_string_free(text, false);
}

struct tracepoint_hold tracepoint_hold(const char *name)
{
	AUTO(tracepoint)
	struct tracepoint *tracepoint = has_pausable_trace() ? tracepoint_find(name, NULL) : NULL;
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.config = tracepoint ? tracepoint->id : 0,
					.disabled = 1 };
	const int fd = tracepoint ? perf_event_open_fd(&attr, -1, sched_getcpu(), -1) : -1;

	return (struct tracepoint_hold){ fd < 0 ? 0 : tracepoint->id, fd };
}

void tracepoint_release(struct tracepoint_hold *hold)
{
	if (hold->id)
		close_fd(&hold->fd);
	hold->id = 0;
}
