#include "daemon/worker/decode/unwind/stack_rows.h"

#include <zstd.h>

static bool read_chunk(const struct stack_chunks *chunks, sqlite3_stmt *row, uint8_t *bytes,
		       GError **error)
{
	const void *packed = sqlite3_column_blob(row, 0);
	const size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
					    (size_t)sqlite3_column_bytes(row, 0));

	if (ZSTD_isError(size))
		return fail(error, "the %s are damaged: %s", chunks->what, ZSTD_getErrorName(size));
	for (size_t at = 0; at < size;) {
		const size_t left = size - MIN(size, at + chunks->prefix_size);
		const struct stored_sample *sample = (const void *)(bytes + size - left);

		if (left < sizeof(*sample) || left < stored_sample_size(sample) ||
		    sample->at_ns < 0 || sample->at_ns == TIME_MAX)
			return fail(error, "the %s are damaged", chunks->what);
		if (!chunks->take(chunks->context, bytes + at, row, error))
			return false;
		at += chunks->prefix_size + stored_sample_size(sample);
	}
	return true;
}

bool stack_chunks_read(sqlite3 *raw, struct stack_chunks chunks, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(raw, error, chunks.query, "");
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);

	while (rows && sql_next(rows))
		if (!read_chunk(&chunks, rows, bytes, error))
			return false;
	return rows && sql_done(rows, error);
}

/* A sample has no frames if it is of the kernel alone, and the kernel's were not asked for. */
uint32_t stack_frame_id(struct session_writer *writer, const GArray *frames, const char *cut,
			GError **error)
{
	const char *marker = cut ?: frames->len ? NULL : "kernel";
	uint32_t id = 0;

	if (marker &&
	    !(id = writer_frame_id(writer, 0, writer_marker_id(writer, marker), !cut, error)))
		return 0;
	for (unsigned i = frames->len; i-- > 0;) {
		const struct unwound_frame *frame = &g_array_index(frames, struct unwound_frame, i);

		id = writer_frame_id(writer, id, writer_function_id(writer, frame->function),
				     frame->kernel, error);
		if (!id)
			break;
	}
	return id;
}
