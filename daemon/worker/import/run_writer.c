#include "daemon/worker/import/run_writer.h"

#include "daemon/worker/formats/scratch.h"

#define BUFFER_SIZE (8 * RAW_CHUNK_SIZE)
#define PROGRESS_PERIOD_US 250000

struct run_writer {
	const struct import_target *target;
	struct raw_run run;
	int64_t id; /* 0 until the run has a row */
	uint8_t *buffer;
	size_t used;
	uint64_t done, total;
	int64_t shown_at_us;
	bool shown;
};

struct run_writer *run_writer_new(const struct import_target *target, uint64_t total)
{
	struct run_writer *writer = g_new0(struct run_writer, 1);

	writer->target = target;
	writer->buffer = g_malloc(BUFFER_SIZE);
	writer->total = MAX(total, 1);
	writer->shown_at_us = g_get_monotonic_time();
	return writer;
}

void run_writer_free(struct run_writer *writer)
{
	if (!writer)
		return;
	if (writer->shown)
		fputs("\r\033[K", stderr);
	g_free(writer->buffer);
	g_free(writer);
}

static void show_progress(struct run_writer *writer)
{
	int64_t now = g_get_monotonic_time();

	if (now - writer->shown_at_us < PROGRESS_PERIOD_US)
		return;
	writer->shown_at_us = now;
	writer->shown = true;
	fprintf(stderr, "\rSaving the trace: %.0f%%",
		100 * (double)writer->done / (double)writer->total);
}

static bool flush(struct run_writer *writer, GError **error)
{
	const struct import_target *target = writer->target;
	size_t size = writer->used;

	writer->used = 0;
	writer->done += size;
	if (target->options.progress)
		show_progress(writer);
	if (writer->id)
		return raw_extend_run(target->raw, writer->id, writer->buffer, size,
				      target->options.threads, error);
	writer->id = raw_add_run(target->raw, &writer->run, writer->buffer, size,
				 target->options.threads, error);
	return writer->id != 0;
}

void run_writer_begin(struct run_writer *writer, const struct raw_run *run)
{
	writer->run = *run;
	writer->id = 0;
}

bool run_writer_copy(struct run_writer *writer, int fd, uint64_t offset, uint64_t size,
		     GError **error)
{
	while (size) {
		size_t part = MIN(size, BUFFER_SIZE - writer->used);

		if (!read_at(fd, writer->buffer + writer->used, part, offset, error))
			return false;
		writer->used += part;
		offset += part;
		size -= part;
		if (writer->used == BUFFER_SIZE && !flush(writer, error))
			return false;
	}
	return true;
}

bool run_writer_end(struct run_writer *writer, GError **error)
{
	return flush(writer, error);
}
