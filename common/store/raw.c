#include "common/store/raw.h"

#include <zstd.h>

#include "common/base/pool.h"

/* Chunks that are compressed together, which bounds the memory that a run needs. */
#define BATCH 16
#define COMPRESSION_LEVEL 1

struct trace_chunk {
	struct task task;
	ZSTD_CCtx **contexts; /* one for each thread, made when it is first needed */
	const uint8_t *bytes;
	size_t size;
	uint8_t *packed;
	size_t packed_size;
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
static void compress_chunk(struct task *task, unsigned worker)
{
	struct trace_chunk *chunk = (struct trace_chunk *)task;
	ZSTD_CCtx *context = chunk->contexts[worker] ?: allocated(ZSTD_createCCtx());

	chunk->contexts[worker] = context;
	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	chunk->packed_size =
		ZSTD_compress2(context, chunk->packed, ZSTD_COMPRESSBOUND(RAW_CHUNK_SIZE),
			       chunk->bytes, chunk->size);
	if (ZSTD_isError(chunk->packed_size))
		out_of_memory();
}

static bool add_chunks(sqlite3 *raw, int64_t run, const uint8_t *bytes, size_t size,
		       unsigned threads, GError **error)
{
	const size_t room = ZSTD_COMPRESSBOUND(RAW_CHUNK_SIZE);
	const size_t at_once = CLAMP((size + RAW_CHUNK_SIZE - 1) / RAW_CHUNK_SIZE, 1, BATCH);
	g_autofree uint8_t *packed = g_malloc(room * at_once);
	AUTO(pool) struct pool *pool = pool_new("compress", MIN(threads, (unsigned)at_once));
	ZSTD_CCtx *contexts[BATCH] = { 0 };
	struct trace_chunk chunks[BATCH];
	bool added = true;

	for (size_t at = 0; added && at < size;) {
		size_t count = 0;

		for (; count < BATCH && at < size; count++, at += RAW_CHUNK_SIZE) {
			chunks[count] = (struct trace_chunk){
				.task.run = compress_chunk,
				.contexts = contexts,
				.bytes = bytes + at,
				.size = MIN(RAW_CHUNK_SIZE, size - at),
				.packed = packed + room * count,
			};
			pool_submit(pool, &chunks[count].task);
		}
		for (size_t i = 0; i < count; i++) {
			pool_wait(pool, &chunks[i].task);
			added = added &&
				sql_run(raw, error,
					"INSERT INTO chunks SELECT ?1, coalesce(max(number) + 1, 0), ?2"
					" FROM chunks WHERE run = ?1",
					"lb", run, chunks[i].packed, chunks[i].packed_size);
		}
	}
	for (size_t i = 0; i < BATCH; i++)
		ZSTD_freeCCtx(contexts[i]);
	return added;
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
