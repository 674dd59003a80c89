#include "daemon/worker/decode/raw_input.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "daemon/worker/decode/early.h"
#include "daemon/worker/decode/follow/estimate.h"
#include "daemon/worker/decode/follow/scanner.h"
#include "daemon/worker/decode/follow/spool.h"
#include "daemon/worker/decode/switches.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"
#include "daemon/worker/model/images.h"

#define SAME_EVENT_NS (20 * NS_PER_MS)

static bool load_session(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(source->raw, error,
			  "SELECT origin_ns, ordinal_times, source, zero, mult,"
			  " shift FROM session LEFT JOIN clock",
			  "");

	if (!query)
		return false;
	if (!sql_next(query))
		return sql_done(query, error) && fail(error, "the raw file describes no session");
	source->trigger_ns = sql_int64(query, 0, NO_TIME);
	source->ordinal_times = sql_int(query, 1, 0);
	source->bare_metal = strcmp(sql_text(query, 2, ""), "snapshot") == 0;
	source->clock = (struct raw_clock){
		.zero = (uint64_t)sql_int64(query, 3, 0),
		.mult = (uint64_t)sql_int64(query, 4, 0),
		.shift = (uint64_t)sql_int64(query, 5, 0),
	};
	source->has_clock =
		source->clock.mult && source->clock.shift < 64 && !source->ordinal_times;
	return true;
}

static void stream_free(void *pointer)
{
	struct stream *stream = pointer;

	g_array_unref(stream->pieces);
	g_array_unref(stream->estimates);
	g_free(stream->buffer);
	g_free(stream);
}

static struct stream *read_stream(const struct raw_input *source, sqlite3_stmt *row)
{
	struct stream *stream = g_new0(struct stream, 1);
	struct raw_unit *unit = &stream->unit;
	uint32_t *registers[] = { &unit->configr, &unit->idr0, &unit->idr1,
				  &unit->idr2,	  &unit->idr8, &unit->devarch };

	stream->id = sql_int64(row, 0, 0);
	stream->buffer = g_strdup(sql_text(row, 1, ""));
	stream->framing = (enum raw_framing)sql_int(row, 2, 0);
	stream->from_linux = !source->bare_metal;
	stream->pieces = g_array_new(false, false, sizeof(struct piece));
	stream->estimates = g_array_new(false, false, sizeof(struct estimate));
	stream->whole_from_ns = stream->until_ns = NO_TIME;
	stream->time_source = TIME_NONE;
	unit->buffer = sql_int64(row, 3, 0);
	unit->trace_id = sql_int(row, 4, 0);
	unit->cpu = sql_int(row, 5, -1);
	unit->ete = sql_int(row, 6, 0);
	unit->profile = *sql_text(row, 7, "A");
	unit->memory_tid = sql_int(row, 8, -1);
	for (int i = 0; i < (int)G_N_ELEMENTS(registers); i++)
		*registers[i] = (uint32_t)sql_int64(row, 9 + i, 0);
	return stream;
}

static bool load_streams(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(
		source->raw, error,
		"SELECT units.id, name, framing, buffer, trace_id, cpu, ete, profile, memory_tid,"
		" configr, idr0, idr1, idr2, idr8, devarch"
		" FROM units JOIN buffers ON buffers.id = buffer ORDER BY units.id",
		"");

	if (!query)
		return false;
	while (sql_next(query))
		g_ptr_array_add(source->streams, read_stream(source, query));
	return sql_done(query, error);
}

static bool load_runs(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(source->raw, error,
			  "SELECT id, buffer, unit, tid, from_ns, until_ns, loss FROM runs"
			  " WHERE buffer NOT IN (SELECT buffer FROM spe_units) ORDER BY id",
			  "");

	if (!query)
		return false;
	while (sql_next(query)) {
		struct run run = {
			.id = sql_int64(query, 0, 0),
			.raw.buffer = sql_int64(query, 1, 0),
			.raw.unit = sql_int64(query, 2, 0),
			.raw.tid = sql_int(query, 3, -1),
			.raw.from_ns = MAX(sql_int64(query, 4, TIME_MIN), TIME_MIN),
			.raw.until_ns = MAX(sql_int64(query, 5, TIME_MAX), TIME_MIN),
			.raw.loss = (enum raw_loss)sql_int(query, 6, 0),
		};

		run.raw.from_ns = MIN(run.raw.from_ns, run.raw.until_ns);
		g_array_append_val(source->runs, run);
	}
	return sql_done(query, error);
}

/* The kernel pauses for an event a moment before or after it takes the event's time; they count as
 * one moment. Older files lack the table.
 */
static bool load_pauses(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(source->raw, NULL,
			  "SELECT cpu, coalesce((SELECT min(event_ns) FROM triggers AS t"
			  " WHERE until_ns IS NULL AND t.tid = p.tid AND t.cpu = p.cpu"
			  " AND event_ns BETWEEN from_ns AND from_ns + ?), from_ns), until_ns"
			  " FROM pauses AS p ORDER BY from_ns",
			  "l", (int64_t)SAME_EVENT_NS);

	while (query && sql_next(query)) {
		const struct raw_pause pause = {
			.cpu = sql_int(query, 0, -1),
			.from_ns = MAX(sql_int64(query, 1, TIME_MIN), TIME_MIN),
			.until_ns = MAX(sql_int64(query, 2, TIME_MAX), TIME_MIN),
		};

		g_array_append_val(source->pauses, pause);
	}
	return !query || sql_done(query, error);
}

/* Older files lack the table. */
static bool load_scope(struct raw_input *source, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(source->raw, NULL, "SELECT cgroup, has_kernel FROM scope", "");

	if (!query || !sql_next(query))
		return !query || sql_done(query, error);
	source->scope = g_strdup(sql_text(query, 0, "/"));
	source->scope_shows_every_turn = sql_int(query, 1, 0);
	return true;
}

/* Older files lack the table. */
static bool is_excerpt(sqlite3 *raw)
{
	g_autoptr(sqlite3_stmt) query = sql_query(raw, NULL, "SELECT 1 FROM excerpt", "");

	return query && sql_next(query);
}

static bool open_spool(struct raw_input *source, const char *directory, GError **error)
{
	source->spool = open_nameless(directory);
	if (source->spool < 0)
		return fail_errno(error, "cannot create a scratch file in %s", directory);
	return true;
}

static struct raw_input *load(const char *raw_path, const char *scratch_directory, bool is_early,
			      GError **error)
{
	AUTO(raw_input) struct raw_input *source = g_new0(struct raw_input, 1);

	source->spool = -1;
	source->origin_ns = NO_TIME;
	source->runs = g_array_new(false, false, sizeof(struct run));
	source->pauses = g_array_new(false, false, sizeof(struct raw_pause));
	source->streams = g_ptr_array_new_with_free_func(stream_free);
	source->untimed_threads = g_hash_table_new(NULL, NULL);
	source->raw = sql_open(raw_path, &raw_format, error);
	if (!source->raw || !load_session(source, error) || !load_streams(source, error) ||
	    !load_runs(source, error) || !load_pauses(source, error) || !load_scope(source, error))
		return NULL;
	source->is_excerpt = is_excerpt(source->raw);
	source->history = history_load(source->raw, error);
	source->switches = source->history ? switches_load(source->raw, error) : NULL;
	if (!source->switches || (is_early && !early_narrow(source, error)) ||
	    !open_spool(source, scratch_directory, error) || !spool_fill(source, error))
		return NULL;
	return g_steal_pointer(&source);
}

struct raw_input *raw_input_open(const char *raw_path, const char *scratch_directory,
				 GError **error)
{
	return load(raw_path, scratch_directory, false, error);
}

struct raw_input *raw_input_open_early(const char *raw_path, const char *scratch_directory,
				       GError **error)
{
	return load(raw_path, scratch_directory, true, error);
}

void raw_input_free(struct raw_input *source)
{
	g_clear_pointer(&source->stacks, taken_stacks_free);
	g_clear_pointer(&source->images, images_free);
	g_clear_pointer(&source->switches, switches_free);
	g_clear_pointer(&source->history, history_free);
	g_hash_table_unref(source->untimed_threads);
	g_ptr_array_unref(source->streams);
	g_array_unref(source->runs);
	g_array_unref(source->pauses);
	g_free(source->scope);
	sqlite3_close_v2(source->raw);
	close_fd(&source->spool);
	g_free(source);
}

static int compare_stream_id(const void *id, const void *element)
{
	int64_t wanted = *(const int64_t *)id, found = (*(struct stream *const *)element)->id;

	return COMPARE(wanted, found);
}

struct stream *source_stream(const struct raw_input *source, int64_t id)
{
	struct stream **found = NULL;

	if (source->streams->len)
		found = bsearch(&id, source->streams->pdata, source->streams->len, sizeof(*found),
				compare_stream_id);
	return found ? *found : NULL;
}

struct piece *stream_piece(const struct stream *stream, uint64_t number)
{
	if (!stream || number >= stream->pieces->len)
		return NULL;
	return &g_array_index(stream->pieces, struct piece, number);
}

bool source_read_piece(const struct raw_input *source, const struct piece *piece, GByteArray *bytes,
		       GError **error)
{
	g_byte_array_set_size(bytes, piece->size + piece->overlap + SCANNER_SLACK);
	memset(bytes->data + bytes->len - SCANNER_SLACK, 0, SCANNER_SLACK);
	g_byte_array_set_size(bytes, piece->size + piece->overlap);
	if (pread(source->spool, bytes->data, bytes->len, (off_t)piece->spool_offset) != bytes->len)
		return fail_errno(error, "cannot read the scratch file");
	return true;
}
