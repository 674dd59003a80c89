#include "common/store/raw.h"

#include <zstd.h>

#include "common/base/pool.h"
#include "common/base/sql_row.h"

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
	return sql_add_row(
		raw, "session", error, column_int("id", session->id),
		column_text("host", session->host), column_text("boot_id", session->boot_id),
		column_text("wall_time", session->wall_time),
		column_text("source", session->source), column_text("origin", session->origin),
		column_time("origin_ns", session->origin_ns),
		column_int("ordinal_times", session->ordinal_times));
}

bool raw_add_clock(sqlite3 *raw, const struct raw_clock *clock, GError **error)
{
	return sql_add_row(raw, "clock", error, column_unsigned("zero", clock->zero),
			   column_unsigned("mult", clock->mult),
			   column_unsigned("shift", clock->shift));
}

bool raw_add_trigger(sqlite3 *raw, const struct raw_trigger *trigger, GError **error)
{
	return sql_add_row(raw, "triggers", error, column_text("rule", trigger->rule),
			   column_text("reason", trigger->reason), column_id("pid", trigger->pid),
			   column_id("tid", trigger->tid), column_id("cpu", trigger->cpu),
			   column_time("event_ns", trigger->event_ns),
			   column_time("freeze_ns", trigger->freeze_ns),
			   column_text("function", trigger->function),
			   column_time("began_ns", trigger->began_ns));
}

bool raw_add_process_note(sqlite3 *raw, int pid, const char *text, GError **error)
{
	return sql_add_row(raw, "notes", error, column_text("text", text), column_id("pid", pid));
}

bool raw_add_pause(sqlite3 *raw, const struct raw_pause *pause, GError **error)
{
	return sql_add_row(
		raw, "pauses", error, column_id("cpu", pause->cpu),
		column_time("from_ns", pause->from_ns),
		column_time("until_ns", pause->until_ns == TIME_MAX ? NO_TIME : pause->until_ns),
		column_id("tid", pause->tid));
}

bool raw_add_scope(sqlite3 *raw, const char *path, bool has_kernel, GError **error)
{
	return sql_run(raw, error, "INSERT INTO scope VALUES (?, ?)", "si", path, has_kernel);
}

bool raw_add_note(sqlite3 *raw, const char *text, GError **error)
{
	return raw_add_process_note(raw, -1, text, error);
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

	if (!sql_add_row(raw, "units", error, column_int("buffer", unit->buffer),
			 column_int("trace_id", unit->trace_id), column_id("cpu", unit->cpu),
			 column_int("ete", unit->ete), column_text("profile", profile),
			 column_id("memory_tid", unit->memory_tid),
			 column_int("configr", unit->configr), column_int("idr0", unit->idr0),
			 column_int("idr1", unit->idr1), column_int("idr2", unit->idr2),
			 column_int("idr8", unit->idr8), column_int("devarch", unit->devarch),
			 column_int("authstatus", unit->authstatus)))
		return 0;
	return sqlite3_last_insert_rowid(raw);
}

int64_t raw_add_spe_unit(sqlite3 *raw, const struct raw_spe_unit *unit, GError **error)
{
	const int64_t id = raw_add_buffer(raw, "spe", RAW_SPE, error);
	g_autofree char *filters = spe_filters_describe(&unit->filters);

	return id && sql_add_row(raw, "spe_units", error, column_int("buffer", id),
				 column_id("cpu", unit->cpu), column_id("midr", unit->midr),
				 column_reference("period", (int64_t)unit->period),
				 column_text("filters", filters),
				 column_unsigned("collisions", unit->collisions),
				 column_unsigned("losses", unit->losses),
				 column_unsigned("zero", unit->clock.zero),
				 column_unsigned("mult", unit->clock.mult),
				 column_unsigned("shift", unit->clock.shift))
		       ? id
		       : 0;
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

	if (!sql_add_row(raw, "runs", error, column_int("buffer", run->buffer),
			 column_reference("unit", run->unit), column_id("tid", run->tid),
			 column_time("from_ns", run->from_ns),
			 column_time("until_ns", run->until_ns), column_int("loss", run->loss),
			 column_int("size", 0)))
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
