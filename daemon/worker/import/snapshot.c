/* Importing a directory in Arm's debug and trace snapshot format. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/worker/import/run_writer.h"
#include "daemon/worker/import/snapshot_memory.h"

static void *snapshot_open(const struct import_source *source, GError **error)
{
	return snapshot_index_read(source->path, error);
}

static void snapshot_close(void *index)
{
	snapshot_index_free(index);
}

static bool copy_file(struct run_writer *writer, const char *path, GError **error)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_errno(error, "cannot read %s", path);
	return run_writer_copy(writer, fd, 0, (uint64_t)status.st_size, error);
}

static int64_t add_unit(struct memory_dumps *memory, const struct dumped_buffer *buffer,
			const struct snapshot_source *source, int64_t buffer_id, sqlite3 *raw,
			GError **error)
{
	struct raw_unit unit = source->device->registers;

	unit.buffer = buffer_id;
	unit.cpu = source->cpu;
	unit.profile = source->core ? device_profile(source->core) : 'A';
	unit.memory_tid = memory_dumps_add_thread(memory, buffer, source, error);
	return unit.memory_tid < 0 ? 0 : raw_add_unit(raw, &unit, error);
}

static bool write_buffer(struct memory_dumps *memory, const struct dumped_buffer *buffer,
			 const struct import_target *target, GError **error)
{
	AUTO(run_writer) struct run_writer *writer = run_writer_new(target, buffer->size);
	struct raw_run run = { .tid = -1, .from_ns = NO_TIME, .until_ns = NO_TIME };

	run.buffer = raw_add_buffer(target->raw, buffer->name, buffer->framing, error);
	if (!run.buffer)
		return false;
	for (unsigned i = 0; i < buffer->sources->len; i++) {
		int64_t unit = add_unit(memory, buffer,
					&g_array_index(buffer->sources, struct snapshot_source, i),
					run.buffer, target->raw, error);

		if (!unit)
			return false;
		if (buffer->framing == RAW_UNFRAMED)
			run.unit = unit;
	}
	run_writer_begin(writer, &run);
	for (char **path = buffer->paths; *path; path++)
		if (!copy_file(writer, *path, error))
			return false;
	return run_writer_end(writer, error);
}

static bool snapshot_write(void *input, const struct import_target *target, GError **error)
{
	const struct snapshot_index *index = input;
	AUTO(memory_dumps)
	struct memory_dumps *memory = memory_dumps_new(index, target);
	struct raw_session session = {
		.id = target->stage->id,
		.source = "snapshot",
		.origin = target->origin,
		.origin_ns = NO_TIME,
	};

	if (!raw_add_session(target->raw, &session, error))
		return false;
	for (unsigned i = 0; i < index->buffers->len; i++)
		if (!write_buffer(memory, index->buffers->pdata[i], target, error))
			return false;
	return notes_write(index->notes, target->raw, error);
}

const struct importer snapshot_importer = { snapshot_open, snapshot_write, snapshot_close };
