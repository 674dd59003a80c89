#include "daemon/worker/decode/unwind/samples.h"

#include <string.h>
#include <zstd.h>

#include "common/session/samples.h"
#include "daemon/worker/decode/output.h"
#include "daemon/worker/decode/unwind/unwinder.h"

#define DAMAGED "the samples are damaged"

/* A row of `frames`, as a key. */
struct frame_row {
	uint32_t parent, function_id, kernel, id;
};

struct decoder {
	const struct raw_input *source;
	sqlite3 *db;
	struct unwinder *unwinder;
	sqlite3_stmt *add_frame, *add_sample;
	GArray *stack;
	GHashTable *frames;
	GHashTable *threads; /* ids, by struct history_thread, or by -tid where there is none */
	GHashTable *markers; /* ids of the rows of `functions` that are no function, by name */
	uint32_t functions;
};

static unsigned hash_frame(const void *key)
{
	const struct frame_row *frame = key;

	return frame->parent * 2654435761U + frame->function_id;
}

static gboolean same_frame(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct frame_row, id)) == 0;
}

/* These return an id, or 0 on failure. */

static uint32_t function_id(struct decoder *decoder, struct function *function, GError **error)
{
	const struct image *image = function->image;
	g_autofree char *name = NULL;

	if (function->id)
		return function->id;
	name = function_name(function);
	if (sql_run(decoder->db, error,
		    "INSERT INTO functions(id, name, image, symbol, image_id, file_offset)"
		    " VALUES (?, ?, ?, ?, nullif(?, 0), ?)",
		    "lsssll", (int64_t)++decoder->functions, name,
		    image ? image->public.path : NULL, function->symbol,
		    image ? image->public.id : 0, function->offset))
		function->id = decoder->functions;
	return function->id;
}

static uint32_t marker_id(struct decoder *decoder, const char *text, GError **error)
{
	uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(decoder->markers, text));

	if (id)
		return id;
	id = ++decoder->functions;
	g_hash_table_insert(decoder->markers, (char *)text, GUINT_TO_POINTER(id));
	return sql_run(decoder->db, error,
		       "INSERT INTO functions(id, name) VALUES (?, '[' || ? || ']')", "ls",
		       (int64_t)id, text)
		       ? id
		       : 0;
}

static uint32_t frame_id(struct decoder *decoder, uint32_t parent, uint32_t function, bool kernel,
			 GError **error)
{
	struct frame_row key = { parent, function, kernel, g_hash_table_size(decoder->frames) + 1 };
	const struct frame_row *known = g_hash_table_lookup(decoder->frames, &key);

	if (known)
		return known->id;
	if (!function || !sql_insert(decoder->add_frame, error, "llli", (int64_t)key.id,
				     (int64_t)parent, (int64_t)function, kernel))
		return 0;
	g_hash_table_add(decoder->frames, g_memdup2(&key, sizeof(key)));
	return key.id;
}

/* A sample has no frames if it is of the kernel alone, and the kernel's were not asked for. */
static uint32_t stack_id(struct decoder *decoder, const char *cut, GError **error)
{
	const char *marker = cut ?: decoder->stack->len ? NULL : "kernel";
	uint32_t id = 0;

	if (marker && !(id = frame_id(decoder, 0, marker_id(decoder, marker, error), !cut, error)))
		return 0;
	for (unsigned i = decoder->stack->len; i-- > 0;) {
		const struct unwound_frame *frame =
			&g_array_index(decoder->stack, struct unwound_frame, i);

		id = frame_id(decoder, id, function_id(decoder, frame->function, error),
			      frame->kernel, error);
		if (!id)
			break;
	}
	return id;
}

static uint32_t thread_id(struct decoder *decoder, const struct stored_sample *sample,
			  const struct history_thread *known, GError **error)
{
	const struct history_thread unknown = { .tid = sample->tid, .pid = sample->pid };
	const struct history_thread *thread = known ?: &unknown;
	void *key = known ? (void *)known : GSIZE_TO_POINTER(~(size_t)(uint32_t)sample->tid);
	uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(decoder->threads, key));

	if (id)
		return id;
	id = g_hash_table_size(decoder->threads) + 1;
	g_hash_table_insert(decoder->threads, key, GUINT_TO_POINTER(id));
	return sql_run(decoder->db, error,
		       "INSERT INTO threads(id, tid, pid, comm, cgroup, unit, container)"
		       " VALUES (?, ?, ?, ?, ?, ?, ?)",
		       "lnnssss", (int64_t)id, sample->tid, thread->pid, thread->comm,
		       thread->cgroup, thread->unit, thread->container)
		       ? id
		       : 0;
}

static bool add_sample(struct decoder *decoder, const struct stored_sample *sample, int cpu,
		       GError **error)
{
	const struct history_thread *known = history_find_thread(
		decoder->source->history, sample->tid, sample->at_ns, sample->at_ns);
	const char *cut = unwind(decoder->unwinder, sample, known, decoder->stack);
	uint32_t frame = stack_id(decoder, cut, error);
	uint32_t thread = frame ? thread_id(decoder, sample, known, error) : 0;

	return thread && sql_insert(decoder->add_sample, error, "ltnlis", (int64_t)thread,
				    session_time(decoder->source, sample->at_ns), cpu,
				    (int64_t)frame, !!(sample->flags & SAMPLE_AT_SIGNAL), cut);
}

static bool add_chunk(struct decoder *decoder, sqlite3_stmt *row, uint8_t *bytes, GError **error)
{
	const void *packed = sqlite3_column_blob(row, 1);
	size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
				      (size_t)sqlite3_column_bytes(row, 1));

	if (ZSTD_isError(size))
		return fail(error, DAMAGED ": %s", ZSTD_getErrorName(size));
	for (size_t at = 0; at < size;) {
		const struct stored_sample *sample = (const void *)(bytes + at);

		if (size - at < sizeof(*sample) || size - at < stored_sample_size(sample) ||
		    sample->at_ns < 0 || sample->at_ns == TIME_MAX)
			return fail(error, DAMAGED);
		if (!add_sample(decoder, sample, sql_int(row, 0, -1), error))
			return false;
		at += stored_sample_size(sample);
	}
	return true;
}

static bool add_samples(const struct raw_input *source, sqlite3 *db, bool is_arm, GError **error)
{
	g_autoptr(sqlite3_stmt) chunks =
		sql_query(source->raw, error, "SELECT cpu, data FROM sample_chunks", "");
	g_autoptr(sqlite3_stmt) frames =
		chunks ? sql_query(db, error, "INSERT INTO frames VALUES (?, nullif(?, 0), ?, ?)",
				   "")
		       : NULL;
	g_autoptr(sqlite3_stmt) samples =
		frames ? sql_query(db, error, "INSERT INTO sample_rows VALUES (?, ?, ?, ?, ?, ?)",
				   "")
		       : NULL;
	AUTO(unwinder) struct unwinder *unwinder = unwinder_new(source, is_arm);
	g_autoptr(GArray) stack = g_array_new(false, false, sizeof(struct unwound_frame));
	g_autoptr(GHashTable) known = g_hash_table_new_full(hash_frame, same_frame, g_free, NULL);
	g_autoptr(GHashTable) threads = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) markers = g_hash_table_new(g_str_hash, g_str_equal);
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);
	struct decoder decoder = { source, db,	  unwinder, frames,  samples,
				   stack,  known, threads,  markers, 0 };

	if (!samples)
		return false;
	while (sql_next(chunks))
		if (!add_chunk(&decoder, chunks, bytes, error))
			return false;
	return sql_done(chunks, error);
}

static bool add_streams(const struct raw_input *source, sqlite3 *db, GError **error)
{
	g_autoptr(sqlite3_stmt) rings =
		sql_query(source->raw, error,
			  "SELECT cpu, event, from_ns, until_ns, throttles FROM sample_rings", "");

	while (rings && sql_next(rings)) {
		int cpu = sql_int(rings, 0, -1), throttles = sql_int(rings, 4, 0);

		if (!sql_run(db, error,
			     "INSERT INTO streams(cpu, buffer, from_ns, until_ns, time_source)"
			     " VALUES (?, ?, ?, ?, 'kernel')",
			     "nstt", cpu, sql_text(rings, 1, NULL),
			     session_time(source, sql_int64(rings, 2, NO_TIME)),
			     session_time(source, sql_int64(rings, 3, NO_TIME))) ||
		    (throttles &&
		     !sql_run(
			     db, error,
			     "INSERT INTO notes VALUES (printf('The kernel paused the sampling of CPU"
			     " %d, %d times, to limit its cost; lower capture.frequency.', ?, ?))",
			     "ii", cpu, throttles)))
			return false;
	}
	return rings && sql_done(rings, error);
}

/* The frame below the marker is the one whose caller was not found. */
static bool note_cuts(sqlite3 *db, GError **error)
{
	return sql_script(
		db,
		"INSERT INTO notes SELECT printf('%,d of %,d stacks are cut short for want of frame"
		" pointers, in %s; build with -fno-omit-frame-pointer to see their callers.',"
		" sum(cut IS '" CUT_NO_FRAME_POINTER "'), count(*),"
		" (SELECT group_concat(image, ', ') FROM (SELECT last.image FROM frames"
		"  JOIN frames AS root ON root.id = frames.parent_id"
		"  JOIN functions AS marker ON marker.id = root.function_id"
		"  JOIN functions AS last ON last.id = frames.function_id"
		"  WHERE marker.name = '[" CUT_NO_FRAME_POINTER "]'"
		"  GROUP BY 1 ORDER BY count(*) DESC LIMIT 5)))"
		" FROM sample_rows HAVING sum(cut IS '" CUT_NO_FRAME_POINTER "')",
		error);
}

bool samples_decode(struct raw_input *source, sqlite3 *db, GError **error)
{
	g_autoptr(sqlite3_stmt) sampling = sql_query(
		source->raw, error, "SELECT frequency, machine = 'aarch64' FROM sampling", "");
	int frequency;

	if (!sampling)
		return false;
	frequency = sql_next(sampling) ? sql_int(sampling, 0, 0) : 0;
	if (frequency < 1 || frequency > NS_PER_S || source->origin_ns == NO_TIME)
		return fail(error, DAMAGED ": their rate or their trigger is missing");
	return add_samples(source, db, sql_int(sampling, 1, 0), error) &&
	       sql_script(db,
			  "UPDATE threads SET (from_ns, until_ns) = (SELECT min(at_ns), max(at_ns)"
			  " FROM sample_rows WHERE thread_id = threads.id)",
			  error) &&
	       output_write_untraced(db, source, error) &&
	       sql_run(db, error,
		       "UPDATE session SET sample_hz = ?, time_source = 'kernel', engine = NULL",
		       "i", frequency) &&
	       add_streams(source, db, error) && note_cuts(db, error);
}
