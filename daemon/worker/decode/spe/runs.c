#include "daemon/worker/decode/spe/runs.h"

#define EVERY_RECORD_HAS (1U << SPE_PC | 1U << SPE_KIND | 1U << SPE_EVENT_BITS)

struct run_reader {
	/* Read on from `at` as far as @stop. */
	bool (*advance)(struct run_reader *reader, size_t stop, GError **error);
	spe_record_fn *take_record;
	spe_packet_fn *take_packet;
	void *context;
	enum spe_reading reading;
	bool seeks_record;
	struct spe_record record;

	uint8_t *bytes;
	size_t at, size;
	uint64_t offset; /* of `bytes` in the run */
};

GArray *spe_runs_load(sqlite3 *raw, GError **error)
{
	g_autoptr(GArray) runs = g_array_new(false, false, sizeof(struct spe_run));
	g_autoptr(sqlite3_stmt) rows =
		sql_query(raw, error,
			  "SELECT id, buffer, cpu, tid, from_ns, until_ns, loss, zero, mult, shift"
			  " FROM runs JOIN spe_units USING (buffer) ORDER BY id",
			  "");

	while (rows && sql_next(rows)) {
		struct spe_run run = {
			.id = sql_int64(rows, 0, 0),
			.unit = sql_int64(rows, 1, 0),
			.cpu = sql_int(rows, 2, -1),
			.tid = sql_int(rows, 3, -1),
			.from_ns = MAX(sql_int64(rows, 4, TIME_MIN), TIME_MIN),
			.until_ns = MAX(sql_int64(rows, 5, TIME_MAX), TIME_MIN),
			.loss = (enum raw_loss)sql_int(rows, 6, 0),
			.clock = { (uint64_t)sql_int64(rows, 7, 0), (uint64_t)sql_int64(rows, 8, 0),
				   (uint64_t)sql_int64(rows, 9, 0) },
		};

		run.has_clock = run.clock.mult && run.clock.shift < 64;
		g_array_append_val(runs, run);
	}
	return rows && sql_done(rows, error) ? g_steal_pointer(&runs) : NULL;
}

/* The last bytes wait for the next chunk, in which their packet may end. */
static bool take_chunk(void *context, const uint8_t *bytes, size_t size, GError **error)
{
	struct run_reader *reader = context;
	const size_t left = reader->size - reader->at;

	memmove(reader->bytes, reader->bytes + reader->at, left);
	memcpy(reader->bytes + left, bytes, size);
	reader->offset += reader->at;
	reader->size = left + size;
	memset(reader->bytes + reader->size, 0, sizeof(uint64_t));
	reader->at = reader->seeks_record ? spe_find_record(reader->bytes, reader->size) : 0;
	reader->seeks_record &= reader->at == reader->size;
	return reader->advance(reader, reader->size - MIN(reader->size, SPE_MAX_PACKET), error);
}

static bool read_run(sqlite3 *raw, const struct spe_run *run, struct run_reader *reader,
		     GError **error)
{
	g_autofree uint8_t *bytes = g_malloc(SPE_MAX_PACKET + RAW_CHUNK_SIZE + sizeof(uint64_t));
	bool is_read;

	reader->bytes = bytes;
	is_read = raw_read_run(raw, run->id, take_chunk, reader, error) &&
		  reader->advance(reader, reader->size, error);
	reader->bytes = NULL;
	return is_read;
}

static bool advance_by_records(struct run_reader *reader, size_t stop, GError **error)
{
	struct spe_record *record = &reader->record;

	while (spe_record_read(record, reader->reading, reader->bytes, reader->size, reader->offset,
			       &reader->at, stop)) {
		if (!reader->take_record(reader->context, record, error))
			return false;
		record->fields = record->contexts = 0;
		record->is_spoilt = false;
	}
	return true;
}

bool spe_run_records(sqlite3 *raw, const struct spe_run *run, enum spe_reading reading,
		     spe_record_fn *take, void *context, GError **error)
{
	struct run_reader reader = {
		advance_by_records,
		.take_record = take,
		.context = context,
		.reading = reading,
		.seeks_record = reading == SPE_CERTAIN && run->loss == RAW_LOSS_OVERWRITTEN,
	};

	if (!read_run(raw, run, &reader, error))
		return false;
	if (reading == SPE_AS_PERF || (!reader.record.fields && !reader.record.is_spoilt))
		return true;
	reader.record.is_spoilt = true;
	return take(context, &reader.record, error);
}

static bool advance_by_packets(struct run_reader *reader, size_t stop, UNUSED GError **error)
{
	while (reader->at < stop) {
		const uint8_t *bytes = reader->bytes + reader->at;
		const uint64_t offset = reader->offset + reader->at;
		const struct spe_packet packet =
			spe_packet_at(bytes, reader->size - reader->at, offset);

		reader->at += packet.size;
		if (!reader->take_packet(reader->context, &packet, bytes, offset))
			return false;
	}
	return true;
}

bool spe_run_packets(sqlite3 *raw, const struct spe_run *run, spe_packet_fn *take, void *context,
		     GError **error)
{
	return read_run(
		raw, run,
		&(struct run_reader){ advance_by_packets, .take_packet = take, .context = context },
		error);
}

struct overlap_search {
	uint64_t trail,
		wanted; /* a hash of the last sound records, and that of the earlier run's */
	uint64_t records, repeats, matches;
};

/* A timestamp makes a record unique. Without one it takes many: sixteen, by this shift. */
static bool extend_trail(void *context, const struct spe_record *record, UNUSED GError **error)
{
	struct overlap_search *search = context;
	uint64_t hash = record->fields;

	search->records++;
	if (!spe_record_is_sound(record))
		return true;
	for (unsigned field = 0; field < N_SPE_FIELDS; field++)
		if (spe_has(record, field)) {
			hash = (hash ^ record->values[field]) * UINT64_C(0x9e3779b97f4a7c15);
			hash ^= hash >> 32;
		}
	search->trail = hash + (spe_has(record, SPE_TICKS) ? 0 : search->trail << 4);
	if (search->trail == search->wanted) {
		search->repeats = search->records;
		search->matches++;
	}
	return true;
}

/* Of several places that fit, the last counts no record twice. */
bool spe_run_overlap(sqlite3 *raw, const struct spe_run *before, const struct spe_run *run,
		     uint64_t *ret_repeats, bool *ret_follows_on, GError **error)
{
	struct overlap_search search = { 0 };

	if (!spe_run_records(raw, before, SPE_CERTAIN, extend_trail, &search, error))
		return false;
	search = (struct overlap_search){ .wanted = search.trail };
	if (!spe_run_records(raw, run, SPE_CERTAIN, extend_trail, &search, error))
		return false;
	*ret_repeats = search.repeats;
	*ret_follows_on = search.matches == 1;
	return true;
}

bool spe_record_is_sound(const struct spe_record *record)
{
	const uint64_t class = record->values[SPE_KIND] >> 8;

	return !record->is_spoilt && (record->fields & EVERY_RECORD_HAS) == EVERY_RECORD_HAS &&
	       class <= SPE_CLASS_BRANCH &&
	       (class == SPE_CLASS_BRANCH || !spe_has(record, SPE_TARGET)) &&
	       (class != SPE_CLASS_BRANCH || !spe_has(record, SPE_DATA_VIRTUAL));
}

int64_t spe_record_time(const struct spe_run *run, const struct spe_record *record)
{
	if (!run->has_clock || !spe_has(record, SPE_TICKS))
		return NO_TIME;
	return CLAMP(raw_clock_time(&run->clock, record->values[SPE_TICKS]), -1, TIME_MAX - 1);
}

struct spe_origin spe_record_origin(const struct switches *switches, const struct spe_run *run,
				    const struct spe_record *record)
{
	const int64_t at_ns = spe_record_time(run, record);
	struct spe_origin origin = { run->tid, at_ns == NO_TIME ? run->from_ns : at_ns,
				     at_ns == NO_TIME ? run->until_ns : at_ns };

	if (spe_has(record, SPE_THREAD))
		origin.tid = (int)(record->values[SPE_THREAD] & INT32_MAX);
	if (origin.tid < 0 && origin.from_ns == origin.until_ns && run->cpu >= 0)
		origin.tid = switches_thread_at(switches, run->cpu, origin.from_ns);
	return origin;
}
