#include "daemon/worker/import/snapshot_index.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/worker/import/import.h"
#include "daemon/worker/import/ini_file.h"

#define MAX_DEVICES 1024
#define MAX_BUFFERS 256

static bool same_name(const char *a, const char *b)
{
	return g_ascii_strcasecmp(a, b) == 0;
}

static void buffer_free(void *item)
{
	struct dumped_buffer *buffer = item;

	g_free(buffer->name);
	g_strfreev(buffer->paths);
	g_array_unref(buffer->sources);
	g_free(buffer);
}

/* By its name, or by '@' and its location. */
static const struct device *find_device(const struct snapshot_index *index, const char *name)
{
	for (unsigned i = 0; i < index->devices->len; i++) {
		const struct device *device = index->devices->pdata[i];

		if (same_name(device->name, name) ||
		    (name[0] == '@' && same_name(device->location, name + 1)))
			return device;
	}
	return NULL;
}

static bool read_devices(struct snapshot_index *index, const struct ini_file *top, GError **error)
{
	const struct ini_entry *entry;

	for (unsigned i = 0, count = 0; (entry = ini_next(top, "device_list", &i));) {
		struct device *device;

		if (++count > MAX_DEVICES)
			return fail(error, "it lists more than %d devices", MAX_DEVICES);
		device = device_read(index->directory, entry->value, error);
		if (!device)
			return false;
		if (find_device(index, device->name))
			device_free(device);
		else
			g_ptr_array_add(index->devices, device);
	}
	return index->devices->len || fail(error, "%s has no [device_list]", top->name);
}

static struct snapshot_source find_core(const struct snapshot_index *index,
					const struct ini_file *trace, const struct device *device)
{
	struct snapshot_source source = { .device = device, .cpu = -1 };
	const struct ini_entry *entry;

	for (unsigned i = 0; !source.core && (entry = ini_next(trace, "core_trace_sources", &i));)
		if (same_name(entry->value, device->name) ||
		    (entry->value[0] == '@' && same_name(entry->value + 1, device->location)))
			source.core = find_device(index, entry->key);
	for (unsigned i = 0; source.core && i < index->devices->len; i++) {
		const struct device *other = index->devices->pdata[i];

		source.cpu += other->kind == DEVICE_CORE;
		if (other == source.core)
			break;
	}
	return source;
}

/* With one buffer, a snapshot need not say what writes to it. */
static bool writes_to(const struct ini_file *trace, const struct device *device, const char *buffer,
		      bool only_buffer)
{
	g_auto(GStrv) names = ini_list(ini_get(trace, "source_buffers", device->name));
	unsigned first = 0;

	for (char **name = names; *name; name++)
		if (same_name(*name, buffer))
			return true;
	return only_buffer && !ini_next(trace, "source_buffers", &first);
}

static bool add_source(struct dumped_buffer *buffer, struct snapshot_source source, GError **error)
{
	const struct device *device = source.device;

	if (buffer->framing != RAW_UNFRAMED && !device->has_trace_id)
		return fail(error, "%s has no TRCTRACEIDR, which the frames of %s need",
			    device->name, buffer->name);
	for (unsigned i = 0; i < buffer->sources->len; i++) {
		const struct device *other =
			g_array_index(buffer->sources, struct snapshot_source, i).device;

		if (buffer->framing == RAW_UNFRAMED ||
		    other->registers.trace_id == device->registers.trace_id)
			return fail(error,
				    "%s and %s both write to %s, and no trace id tells them apart",
				    other->name, device->name, buffer->name);
	}
	g_array_append_val(buffer->sources, source);
	return true;
}

static bool read_framing(const char *format, struct dumped_buffer *buffer, GError **error)
{
	if (same_name(format, "coresight"))
		buffer->framing = RAW_FRAMES;
	else if (same_name(format, "source_data"))
		buffer->framing = RAW_UNFRAMED;
	else if (same_name(format, "dstream_coresight"))
		buffer->framing = RAW_DSTREAM;
	else
		return fail(
			error,
			"the format of %s is '%s', not coresight, source_data or dstream_coresight",
			buffer->name, format);
	return true;
}

static bool find_files(const struct snapshot_index *index, const char *list,
		       struct dumped_buffer *buffer, GError **error)
{
	buffer->paths = ini_list(list);
	for (char **path = buffer->paths; *path; path++) {
		g_autofree char *name = *path;
		struct stat status;

		*path = snapshot_path(index->directory, name);
		if (stat(*path, &status) < 0 || access(*path, R_OK) < 0)
			return fail_errno(error, "cannot read the trace file %s", name);
		if (!S_ISREG(status.st_mode))
			return fail(error, "the trace file %s is not a file", name);
		buffer->size += (uint64_t)status.st_size;
	}
	if (!buffer->paths[0])
		return fail(error, "the buffer %s has no 'file'", buffer->name);
	return buffer->size || fail(error, "the trace file %s is empty", list);
}

static bool read_buffer(struct snapshot_index *index, const struct ini_file *trace,
			const char *section, bool only_buffer, GError **error)
{
	struct dumped_buffer *buffer = g_new0(struct dumped_buffer, 1);
	const char *format = ini_get(trace, section, "format");

	buffer->name = g_strdup(ini_get(trace, section, "name"));
	buffer->sources = g_array_new(false, false, sizeof(struct snapshot_source));
	g_ptr_array_add(index->buffers, buffer);
	if (!buffer->name || !format)
		return fail(error, "[%s] in %s needs a 'name' and a 'format'", section,
			    trace->name);
	for (unsigned i = 0; i < index->devices->len; i++) {
		const struct device *device = index->devices->pdata[i];

		if (device->kind == DEVICE_SOURCE &&
		    writes_to(trace, device, buffer->name, only_buffer) &&
		    (!read_framing(format, buffer, error) ||
		     !add_source(buffer, find_core(index, trace, device), error)))
			return false;
	}
	return !buffer->sources->len ||
	       find_files(index, ini_get(trace, section, "file"), buffer, error);
}

/* A buffer that cannot be used costs only itself. */
static bool read_buffers(struct snapshot_index *index, const struct ini_file *trace, GError **error)
{
	g_auto(GStrv) sections = ini_list(ini_get(trace, "trace_buffers", "buffers"));
	g_autoptr(GError) cause = NULL;

	if (!sections[0])
		return fail(error, "it holds no trace: %s lists no buffers", trace->name);
	if (g_strv_length(sections) > MAX_BUFFERS)
		return fail(error, "it lists more than %d buffers", MAX_BUFFERS);
	for (char **section = sections; *section; section++) {
		g_autoptr(GError) problem = NULL;
		unsigned at = index->buffers->len;

		if (read_buffer(index, trace, *section, !sections[1], &problem) &&
		    ((struct dumped_buffer *)index->buffers->pdata[at])->size)
			continue;
		g_ptr_array_remove_index(index->buffers, at);
		if (problem)
			notes_add(index->notes, "a buffer is left out: %s", problem->message);
		if (!cause)
			cause = g_steal_pointer(&problem);
	}
	return index->buffers->len || !cause || fail(error, "%s", cause->message);
}

static bool check_protocols(struct snapshot_index *index, GError **error)
{
	g_autoptr(GString) old = g_string_new(NULL);

	for (unsigned i = 0; i < index->devices->len; i++) {
		const struct device *device = index->devices->pdata[i];

		if (device->kind == DEVICE_OLD_SOURCE && !strstr(old->str, device->type))
			g_string_append_printf(old, "%s%s", old->len ? ", " : "", device->type);
	}
	if (old->len && index->buffers->len)
		notes_add(index->notes, "ETMv3 and PTM trace (%s) is left out", old->str);
	if (index->buffers->len)
		return true;
	if (old->len)
		return fail(error,
			    "it holds ETMv3 or PTM trace (%s); only ETMv4 and ETE are supported",
			    old->str);
	return fail(
		error,
		"it holds no trace of instructions: no ETMv4 or ETE source writes to any of its buffers");
}

struct snapshot_index *snapshot_index_read(const char *path, GError **error)
{
	AUTO(snapshot_index) struct snapshot_index *index = g_new(struct snapshot_index, 1);
	g_autofree char *name = g_path_get_basename(path);
	AUTO(ini_file) struct ini_file *top = NULL;
	AUTO(ini_file) struct ini_file *trace = NULL;
	const char *metadata;

	index->directory = g_path_get_dirname(path);
	index->devices = g_ptr_array_new_with_free_func((GDestroyNotify)device_free);
	index->buffers = g_ptr_array_new_with_free_func(buffer_free);
	index->notes = g_ptr_array_new_with_free_func(g_free);
	top = ini_file_read(index->directory, name, error);
	if (!top || !read_devices(index, top, error))
		return NULL;
	metadata = ini_get(top, "trace", "metadata");
	if (!metadata) {
		set_error(error, 0, "it holds no trace: %s has no 'metadata' under [trace]", name);
		return NULL;
	}
	trace = ini_file_read(index->directory, metadata, error);
	if (!trace || !read_buffers(index, trace, error) || !check_protocols(index, error))
		return NULL;
	return g_steal_pointer(&index);
}

void snapshot_index_free(struct snapshot_index *index)
{
	if (!index)
		return;
	g_free(index->directory);
	g_ptr_array_unref(index->buffers);
	g_ptr_array_unref(index->devices);
	g_ptr_array_unref(index->notes);
	g_free(index);
}
