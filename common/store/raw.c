#include "common/store/raw.h"

#include <zstd.h>

/* Chunks that are compressed together, which bounds the memory that a run needs. */
#define BATCH 16
#define COMPRESSION_LEVEL 1

struct trace_chunk {
	const uint8_t *bytes;
	size_t size;
	uint8_t *packed;
	size_t packed_size;
};

struct chunk_batch {
	struct trace_chunk chunks[BATCH];
	int count, next;
};

sqlite3 *raw_create(const char *path, GError **error)
{
	return sql_create(path, &raw_format, error);
}

bool raw_add_session(sqlite3 *raw, const struct raw_session *session, GError **error)
{
	return sql_run(raw, error, "INSERT INTO session VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
		       "lsssssti", session->id, session->host, session->boot_id, session->wall_time,
		       session->source, session->origin, session->origin_ns,
		       session->ordinal_times);
}

bool raw_add_clock(sqlite3 *raw, const struct raw_clock *clock, GError **error)
{
	return sql_run(raw, error, "INSERT INTO clock VALUES (?, ?, ?)", "lll", clock->zero,
		       clock->mult, clock->shift);
}

bool raw_add_trigger(sqlite3 *raw, const struct raw_trigger *trigger, GError **error)
{
	return sql_run(raw, error, "INSERT INTO triggers VALUES (?, ?, ?, ?, ?, ?)", "ssnntt",
		       trigger->rule, trigger->reason, trigger->tid, trigger->cpu,
		       trigger->event_ns, trigger->freeze_ns);
}

bool raw_add_note(sqlite3 *raw, const char *text, GError **error)
{
	return sql_run(raw, error, "INSERT INTO notes VALUES (?)", "s", text);
}

int64_t raw_add_buffer(sqlite3 *raw, const char *name, enum raw_framing framing, GError **error)
{
	if (!sql_run(raw, error, "INSERT INTO buffers VALUES (NULL, ?, ?)", "si", name, framing))
		return 0;
	return sqlite3_last_insert_rowid(raw);
}

int64_t raw_add_unit(sqlite3 *raw, const struct raw_unit *unit, GError **error)
{
	const char profile[] = { unit->profile, '\0' };

	if (!sql_run(raw, error,
		     "INSERT INTO units VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		     "linisnlllllll", unit->buffer, unit->trace_id, unit->cpu, unit->ete, profile,
		     unit->memory_tid, (int64_t)unit->configr, (int64_t)unit->idr0,
		     (int64_t)unit->idr1, (int64_t)unit->idr2, (int64_t)unit->idr8,
		     (int64_t)unit->devarch, (int64_t)unit->authstatus))
		return 0;
	return sqlite3_last_insert_rowid(raw);
}

/* With a checksum: a flipped bit on disk must not pass for trace. */
static void *compress_chunks(void *argument)
{
	struct chunk_batch *batch = argument;
	ZSTD_CCtx *context = allocated(ZSTD_createCCtx());

	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	for (int i; (i = g_atomic_int_add(&batch->next, 1)) < batch->count;) {
		struct trace_chunk *chunk = &batch->chunks[i];

		chunk->packed_size =
			ZSTD_compress2(context, chunk->packed, ZSTD_COMPRESSBOUND(RAW_CHUNK_SIZE),
				       chunk->bytes, chunk->size);
		if (ZSTD_isError(chunk->packed_size))
			out_of_memory();
	}
	ZSTD_freeCCtx(context);
	return NULL;
}

static void compress_batch(struct chunk_batch *batch, unsigned threads)
{
	GThread *helpers[BATCH];
	unsigned n_helpers = CLAMP(threads, 1, (unsigned)batch->count) - 1;

	for (unsigned i = 0; i < n_helpers; i++)
		helpers[i] = g_thread_new("compress", compress_chunks, batch);
	compress_chunks(batch);
	for (unsigned i = 0; i < n_helpers; i++)
		g_thread_join(helpers[i]);
}

static bool add_chunks(sqlite3 *raw, int64_t run, const uint8_t *bytes, size_t size,
		       unsigned threads, GError **error)
{
	const size_t room = ZSTD_COMPRESSBOUND(RAW_CHUNK_SIZE);
	g_autofree uint8_t *packed = g_malloc(room * MIN(BATCH, size / RAW_CHUNK_SIZE + 1));

	for (size_t at = 0; at < size;) {
		struct chunk_batch batch = { 0 };

		for (; batch.count < BATCH && at < size; batch.count++, at += RAW_CHUNK_SIZE)
			batch.chunks[batch.count] = (struct trace_chunk){
				.bytes = bytes + at,
				.size = MIN(RAW_CHUNK_SIZE, size - at),
				.packed = packed + room * (size_t)batch.count,
			};
		compress_batch(&batch, threads);
		for (int i = 0; i < batch.count; i++)
			if (!sql_run(
				    raw, error,
				    "INSERT INTO chunks SELECT ?1, coalesce(max(number) + 1, 0), ?2"
				    " FROM chunks WHERE run = ?1",
				    "lb", run, batch.chunks[i].packed, batch.chunks[i].packed_size))
				return false;
	}
	return true;
}

int64_t raw_add_run(sqlite3 *raw, const struct raw_run *run, const uint8_t *bytes, size_t size,
		    unsigned threads, GError **error)
{
	int64_t id;

	if (!sql_run(raw, error, "INSERT INTO runs VALUES (NULL, ?, nullif(?, 0), ?, ?, ?, ?, 0)",
		     "llntti", run->buffer, run->unit, run->tid, run->from_ns, run->until_ns,
		     run->loss))
		return 0;
	id = sqlite3_last_insert_rowid(raw);
	return raw_extend_run(raw, id, bytes, size, threads, error) ? id : 0;
}

bool raw_extend_run(sqlite3 *raw, int64_t id, const uint8_t *bytes, size_t size, unsigned threads,
		    GError **error)
{
	return add_chunks(raw, id, bytes, size, threads, error) &&
	       sql_run(raw, error, "UPDATE runs SET size = size + ? WHERE id = ?", "ll",
		       (int64_t)size, id);
}

bool raw_read_run(sqlite3 *raw, int64_t id, raw_chunk_fn *take, void *context, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(
		raw, error, "SELECT data FROM chunks WHERE run = ? ORDER BY number", "l", id);
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);

	if (!query)
		return false;
	while (sql_next(query)) {
		const void *packed = sqlite3_column_blob(query, 0);
		size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
					      (size_t)sqlite3_column_bytes(query, 0));

		if (ZSTD_isError(size))
			return fail(error, "the stored trace is damaged: %s",
				    ZSTD_getErrorName(size));
		if (!take(context, bytes, size, error))
			return false;
	}
	return sql_done(query, error);
}
