#include "daemon/worker/decode/spe/operations.h"

#include "common/base/units.h"
#include "daemon/worker/decode/spe/places.h"
#include "daemon/worker/decode/spe/runs.h"

/* Between the unit's clock and the moments at which the kernel started and stopped it. */
#define SLACK_NS NS_PER_MS

/* One CPU's records, or one thread's. */
struct unit_state {
	const struct spe_run *last_run;
	uint64_t operations, last_ticks;
	int64_t from_ns, until_ns; /* what they cover, on the clock of ID.raw */
	int64_t last_ns;	   /* of the last operation, or NO_TIME */
	enum gap_reason gap;	   /* what has come since then */
};

struct spe_decoder {
	struct session_writer *writer;
	struct places *places;
	struct sql_table chunk_rows, gap_rows;
	GHashTable *units; /* by their ids */
	uint64_t total;

	const struct spe_run *run;
	struct unit_state *unit;
	uint64_t repeats;	/* how many more of its records were in the run before it too */
	struct spe_record held; /* until the next shows that its time is in order */

	struct thread_row *thread;
	size_t count;
	struct operation chunk[OPERATIONS_PER_CHUNK];
};

static bool flush_chunk(struct spe_decoder *decoder, GError **error)
{
	const size_t count = decoder->count;
	g_autoptr(GBytes) packed = count ? operations_pack(decoder->chunk, count) : NULL;
	int64_t from_ns = TIME_MAX, until_ns = TIME_MIN;

	decoder->count = 0;
	for (size_t i = 0; i < count; i++) {
		from_ns = MIN(from_ns, decoder->chunk[i].at_ns);
		until_ns = MAX(until_ns, decoder->chunk[i].at_ns);
	}
	return !packed ||
	       sql_table_add(&decoder->chunk_rows, error, column_int("unit", decoder->run->unit),
			     column_time("from_ns", from_ns), column_time("until_ns", until_ns),
			     column_blob("data", g_bytes_get_data(packed, NULL),
					 g_bytes_get_size(packed)));
}

static void note_damage(struct unit_state *unit)
{
	unit->gap = unit->gap ?: GAP_DAMAGED;
}

static bool close_gap(struct spe_decoder *decoder, int64_t until_ns, GError **error)
{
	const struct raw_input *input = decoder->writer->input;
	const enum gap_reason reason = decoder->unit->gap;

	decoder->unit->gap = GAP_NONE;
	return !reason ||
	       sql_table_add(&decoder->gap_rows, error,
			     column_text("source", source_kind_name(SOURCE_SPE)),
			     column_text("reason", gap_reason_name(reason)),
			     column_time("from_ns", session_time(input, decoder->unit->last_ns)),
			     column_time("until_ns", session_time(input, until_ns)));
}

static struct thread_row *thread_of(struct spe_decoder *decoder, struct spe_origin origin)
{
	const struct history *history = decoder->writer->input->history;
	const struct thread_row *last = decoder->thread;
	const int tid = origin.tid;

	/* An id is not given out again until its thread has ended. */
	if (!last || last->tid != tid || !last->known || last->known->exit_ns < origin.until_ns)
		decoder->thread =
			writer_thread(decoder->writer, tid,
				      tid < 0 ? NULL
					      : history_find_thread(history, tid, origin.from_ns,
								    origin.until_ns),
				      NULL);
	return decoder->thread;
}

static struct operation operation_of(const struct spe_record *record)
{
	const uint64_t class = record->values[SPE_KIND] >> 8, subclass = record->values[SPE_KIND];
	const enum spe_field operand = class == SPE_CLASS_BRANCH ? SPE_TARGET : SPE_DATA_VIRTUAL;
	struct operation operation = { .events = record->values[SPE_EVENT_BITS] };

	if (class == SPE_CLASS_ACCESS) {
		operation.kind = subclass & 1 ? OPERATION_STORE : OPERATION_LOAD;
		operation.flags = (subclass & 0xe6) == 6 ? OPERATION_ATOMIC : 0;
	}
	if (class == SPE_CLASS_BRANCH) {
		operation.kind = OPERATION_BRANCH;
		operation.flags = (uint16_t)((subclass & 1 ? OPERATION_CONDITIONAL : 0) |
					     (subclass & 2 ? OPERATION_INDIRECT : 0));
	}
	for (unsigned kind = 0; kind < N_LATENCY_KINDS; kind++)
		if (spe_has(record, SPE_TOTAL_CYCLES + kind)) {
			operation.cycles[kind] = (uint16_t)record->values[SPE_TOTAL_CYCLES + kind];
			operation.flags |= (uint16_t)(OPERATION_HAS_CYCLES << kind);
		}
	if (spe_has(record, operand)) {
		operation.operand = spe_address(record->values[operand]);
		operation.flags |= OPERATION_HAS_OPERAND;
	}
	if (spe_has(record, SPE_DATA_SOURCE)) {
		operation.source = (uint16_t)record->values[SPE_DATA_SOURCE];
		operation.flags |= OPERATION_HAS_SOURCE;
	}
	return operation;
}

static bool add_operation(struct spe_decoder *decoder, const struct spe_record *record,
			  GError **error)
{
	const struct spe_run *run = decoder->run;
	const int64_t at_ns = spe_record_time(run, record);
	const struct spe_origin origin =
		spe_record_origin(decoder->writer->input->switches, run, record);
	struct thread_row *thread = thread_of(decoder, origin);
	struct operation *operation = &decoder->chunk[decoder->count++];
	struct unit_state *unit = decoder->unit;

	*operation = operation_of(record);
	operation->at_ns = session_time(decoder->writer->input, at_ns);
	operation->thread_id = (uint32_t)thread->id;
	if (!close_gap(decoder, at_ns, error))
		return false;
	if (at_ns != NO_TIME) {
		writer_see_thread(decoder->writer, thread, at_ns);
		unit->from_ns = MIN(unit->from_ns, at_ns);
		unit->until_ns = MAX(unit->until_ns, at_ns);
	}
	unit->last_ns = at_ns;
	unit->last_ticks = spe_has(record, SPE_TICKS) ? record->values[SPE_TICKS] : 0;
	unit->operations++;
	thread->operations++;
	decoder->total++;
	return places_name(decoder->places, operation, thread, spe_address(record->values[SPE_PC]),
			   origin.from_ns, origin.until_ns, error) &&
	       (decoder->count < OPERATIONS_PER_CHUNK || flush_chunk(decoder, error));
}

/* A unit follows one operation at a time, so a time that lies outside those of its neighbours is
 * damaged. @next may be NULL.
 */
static bool release_held(struct spe_decoder *decoder, const struct spe_record *next, GError **error)
{
	struct spe_record *held = &decoder->held;
	const uint64_t before = decoder->unit->last_ticks, ticks = held->values[SPE_TICKS];
	const uint64_t after =
		next && spe_has(next, SPE_TICKS) ? next->values[SPE_TICKS] : UINT64_MAX;

	if (!held->fields)
		return true;
	if (spe_has(held, SPE_TICKS) && before <= after && (ticks < before || ticks > after)) {
		note_damage(decoder->unit);
		return true;
	}
	return add_operation(decoder, held, error);
}

static bool is_within_run(const struct spe_run *run, int64_t ns)
{
	return ns == NO_TIME || (ns >= 0 && time_add(ns, SLACK_NS) >= run->from_ns &&
				 ns - SLACK_NS <= run->until_ns);
}

static bool take_record(void *context, const struct spe_record *record, GError **error)
{
	struct spe_decoder *decoder = context;
	const bool is_usable = spe_record_is_sound(record) &&
			       is_within_run(decoder->run, spe_record_time(decoder->run, record));

	if (decoder->repeats) {
		decoder->repeats--;
		return true;
	}
	if (!release_held(decoder, is_usable ? record : NULL, error))
		return false;
	decoder->held = *record;
	if (!is_usable) {
		decoder->held.fields = 0;
		note_damage(decoder->unit);
	}
	return true;
}

static struct unit_state *unit_of(struct spe_decoder *decoder, const struct spe_run *run)
{
	struct unit_state *unit = g_hash_table_lookup(decoder->units, GSIZE_TO_POINTER(run->unit));

	if (!unit) {
		unit = g_new(struct unit_state, 1);
		*unit = (struct unit_state){ .from_ns = TIME_MAX,
					     .until_ns = TIME_MIN,
					     .last_ns = NO_TIME };
		if (run->loss == RAW_LOSS_NONE && run->from_ns != TIME_MIN)
			unit->from_ns = run->from_ns;
		g_hash_table_insert(decoder->units, GSIZE_TO_POINTER(run->unit), unit);
	}
	if (run->until_ns != TIME_MAX)
		unit->until_ns = MAX(unit->until_ns, run->until_ns);
	return unit;
}

/* Each of perf's snapshots holds the whole ring, so two may overlap. A loss may cut a record short,
 * which is then part of its gap.
 */
static bool decode_run(struct spe_decoder *decoder, const struct spe_run *run, GError **error)
{
	struct unit_state *unit = unit_of(decoder, run);
	sqlite3 *raw = decoder->writer->input->raw;
	bool follows_on = true;

	if (run->loss == RAW_LOSS_OVERWRITTEN && unit->operations &&
	    !spe_run_overlap(raw, unit->last_run, run, &decoder->repeats, &follows_on, error))
		return false;
	if (!follows_on)
		unit->gap = GAP_OVERWRITTEN;
	else if (run->loss == RAW_LOSS_TRUNCATED)
		unit->gap = GAP_TRUNCATED;
	decoder->run = unit->last_run = run;
	decoder->unit = unit;
	decoder->held.fields = 0;
	decoder->thread = NULL;
	return spe_run_records(raw, run, SPE_CERTAIN, take_record, decoder, error) &&
	       release_held(decoder, NULL, error) && flush_chunk(decoder, error);
}

static bool close_last_gaps(struct spe_decoder *decoder, GError **error)
{
	GHashTableIter each;
	void *unit;

	g_hash_table_iter_init(&each, decoder->units);
	while (g_hash_table_iter_next(&each, NULL, &unit)) {
		decoder->unit = unit;
		if (!close_gap(decoder, decoder->unit->last_run->until_ns, error))
			return false;
	}
	return true;
}

struct first_time {
	const struct spe_run *run;
	int64_t ns;
};

static bool take_first_time(void *context, const struct spe_record *record, UNUSED GError **error)
{
	struct first_time *first = context;
	const int64_t ns = spe_record_time(first->run, record);

	if (spe_record_is_sound(record) && ns >= 0)
		first->ns = MIN(first->ns, ns);
	return !spe_record_is_sound(record);
}

/* Without a trigger or trace, time 0 is that of the first record. */
static void choose_origin(struct session_writer *writer, const GArray *runs)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct raw_input *input = writer->input;
	struct first_time first = { .ns = TIME_MAX };

	if (writer->time_source && input->origin_ns != NO_TIME)
		return;
	for (unsigned i = 0; i < runs->len && input->origin_ns == NO_TIME; i++) {
		first.run = &g_array_index(runs, struct spe_run, i);
		if (g_hash_table_add(seen, GSIZE_TO_POINTER(first.run->unit)))
			spe_run_records(input->raw, first.run, SPE_CERTAIN, take_first_time, &first,
					NULL);
	}
	if (first.ns != TIME_MAX)
		input->origin_ns = first.ns;
	writer->time_source = writer->time_source
				      ?: input->origin_ns == NO_TIME ? "none"
								     : "counter";
}

static bool add_note(const struct session_writer *writer, const char *text, GError **error)
{
	return sql_add_row(writer->db, "notes", error, column_text("text", text));
}

static bool add_unit(struct spe_decoder *decoder, sqlite3_stmt *row, GError **error)
{
	struct session_writer *writer = decoder->writer;
	const int64_t id = sql_int64(row, 0, 0), period = sql_int64(row, 2, 0);
	const struct unit_state *unit = g_hash_table_lookup(decoder->units, GSIZE_TO_POINTER(id));
	struct source_window window = { SOURCE_SPE, sql_int(row, 6, -1), NO_TIME, NO_TIME, 0 };

	if (unit && unit->from_ns < unit->until_ns) {
		window.from_ns = unit->from_ns;
		window.until_ns = unit->until_ns;
		window.rate = (int)MIN((double)unit->operations * (double)NS_PER_S /
					       (double)time_between(unit->from_ns, unit->until_ns),
				       INT32_MAX);
	}
	return sql_add_row(writer->db, "spe_units", error, column_int("id", id),
			   column_id("cpu", window.cpu), column_id("midr", sql_int64(row, 1, -1)),
			   column_reference("period", period),
			   column_text("filters", sql_text(row, 3, NULL)),
			   column_unsigned("operations", unit ? unit->operations : 0),
			   column_int("collisions", sql_int64(row, 4, 0)),
			   column_int("losses", sql_int64(row, 5, 0))) &&
	       writer_add_source(writer, window, error);
}

static bool add_units(struct spe_decoder *decoder, GError **error)
{
	struct session_writer *writer = decoder->writer;
	g_autoptr(sqlite3_stmt) rows = sql_query(
		writer->input->raw, error,
		"SELECT buffer, midr, period, filters, collisions, losses, cpu FROM spe_units", "");
	bool has_collided = false, has_lost = false;

	while (rows && sql_next(rows)) {
		has_collided |= sql_int64(rows, 4, 0) > 0;
		has_lost |= sql_int64(rows, 5, 0) > 0;
		if (!add_unit(decoder, rows, error))
			return false;
	}
	return rows && sql_done(rows, error) &&
	       (decoder->total || writer->input->trigger_ns != NO_TIME ||
		add_note(writer, "the file holds no whole record of SPE", error)) &&
	       (!has_collided ||
		add_note(
			writer,
			"SPE dropped samples that fell due while it followed another, most of them after slow operations; a longer period avoids that",
			error)) &&
	       (!has_lost ||
		add_note(writer,
			 "SPE stopped and lost records, because its buffer was full or failed",
			 error));
}

bool operations_decode(struct session_writer *writer, GError **error)
{
	g_autoptr(GArray) runs = spe_runs_load(writer->input->raw, error);
	g_autoptr(GHashTable) units = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	AUTO(places) struct places *places = places_new(writer);
	g_autofree struct spe_decoder *decoder = g_new0(struct spe_decoder, 1);
	bool is_decoded = runs;

	if (!runs)
		return false;
	decoder->writer = writer;
	decoder->places = places;
	decoder->units = units;
	decoder->chunk_rows = (struct sql_table){ .db = writer->db, .name = "operation_chunks" };
	decoder->gap_rows = (struct sql_table){ .db = writer->db, .name = "gaps" };
	choose_origin(writer, runs);
	for (unsigned i = 0; is_decoded && i < runs->len; i++)
		is_decoded = decode_run(decoder, &g_array_index(runs, struct spe_run, i), error);
	is_decoded = is_decoded && close_last_gaps(decoder, error);
	sql_table_clear(&decoder->chunk_rows);
	sql_table_clear(&decoder->gap_rows);
	return is_decoded && add_units(decoder, error);
}
