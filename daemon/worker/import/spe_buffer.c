/* Importing the bare bytes of an SPE buffer, which tell nothing of the machine or the period. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/worker/import/run_writer.h"

struct spe_buffer {
	int fd;
	uint64_t size;
};

static void buffer_close(void *input)
{
	close_fd(&((struct spe_buffer *)input)->fd);
	g_free(input);
}

static void *buffer_open(const struct import_source *source, GError **error)
{
	AUTO_FD int fd = open(source->path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		set_error_errno(error, "cannot read it");
		return NULL;
	}
	return g_memdup2(&(struct spe_buffer){ g_steal_fd(&fd), (uint64_t)status.st_size },
			 sizeof(struct spe_buffer));
}

static bool buffer_write(void *input, const struct import_target *target, GError **error)
{
	const struct spe_buffer *buffer = input;
	const struct raw_session session = { .id = target->stage->id,
					     .source = "spe",
					     .origin = target->origin,
					     .origin_ns = NO_TIME };
	AUTO(run_writer) struct run_writer *writer = run_writer_new(target, buffer->size);
	struct raw_run run = { .tid = -1, .from_ns = NO_TIME, .until_ns = NO_TIME };

	if (!raw_add_session(target->raw, &session, error))
		return false;
	run.buffer = raw_add_spe_unit(target->raw, &(struct raw_spe_unit){ .cpu = -1, .midr = -1 },
				      error);
	run_writer_begin(writer, &run);
	return run.buffer && run_writer_copy(writer, buffer->fd, 0, buffer->size, error) &&
	       run_writer_end(writer, error);
}

const struct importer spe_importer = { buffer_open, buffer_write, buffer_close };
