#include "daemon/worker/import/perf_recording.h"

#include <string.h>
#include <zstd.h>

#include "daemon/worker/formats/scratch.h"

#define TRACE_ID_MASK 0x7f
#define MAX_UNIT_WORDS 64
#define MAX_EXPANSION 1000
#define MAX_UNPACKED_PIECE (1024 * MIB)
#define UNPACK_SIZE (128 * KIB)

struct recording_scan {
	struct perf_recording *recording;
	int64_t order;
	bool has_untimed, has_timed, other_time_source, has_etmv3;
	bool announced[TRACE_ID_MASK + 1]; /* by records that name no CPU */
	GArray *hw_ids;			   /* struct hw_id */
};

struct hw_id {
	uint64_t word;
	int cpu;
};

struct perf_unit *perf_recording_unit(const struct perf_recording *recording, int cpu)
{
	struct perf_unit *units = (struct perf_unit *)recording->units->data;
	unsigned count = recording->units->len;

	if (cpu >= 0 && (unsigned)cpu < count && units[cpu].registers.cpu == cpu)
		return &units[cpu];
	for (unsigned i = 0; cpu >= 0 && i < count; i++)
		if (units[i].registers.cpu == cpu)
			return &units[i];
	return NULL;
}

/* simpleperf gives ETE's magic to any unit that has a TRCDEVARCH, so the registers decide. */
static bool is_ete(const struct raw_unit *unit)
{
	return (unit->devarch & 0xffff) == 0x5a13 || (unit->idr1 & 0xff0) == 0xff0;
}

static void add_unit(struct recording_scan *scan, uint64_t magic, int cpu, const uint64_t *words,
		     uint64_t count)
{
	unsigned ts_source = WORD_DEVARCH + (magic == MAGIC_ETE);
	struct perf_unit unit = { .registers = {
					  .trace_id = words[WORD_TRACEIDR] & TRACE_ID_MASK,
					  .cpu = cpu,
					  .profile = 'A',
					  .memory_tid = -1,
					  .configr = (uint32_t)words[WORD_CONFIGR],
					  .idr0 = (uint32_t)words[WORD_IDR0],
					  .idr1 = (uint32_t)words[WORD_IDR1],
					  .idr2 = (uint32_t)words[WORD_IDR2],
					  .idr8 = (uint32_t)words[WORD_IDR8],
					  .authstatus = (uint32_t)words[WORD_AUTHSTATUS],
				  } };

	if (magic == MAGIC_ETE) {
		unit.registers.devarch = (uint32_t)words[WORD_DEVARCH];
		unit.registers.ete = is_ete(&unit.registers);
	}
	scan->other_time_source |= count > ts_source && words[ts_source] != TS_SOURCE_VIRTUAL;
	g_array_append_val(scan->recording->units, unit);
}

static bool read_unit(struct recording_scan *scan, struct file_cursor *body, uint64_t version,
		      GError **error)
{
	uint64_t magic = cursor_u64(body), words[MAX_UNIT_WORDS] = { 0 };
	uint64_t cpu = cursor_u64(body);
	uint64_t count = version ? cursor_u64(body) : magic == MAGIC_ETMV3 ? 4 : WORD_DEVARCH;

	if (body->overrun || count > body->left / sizeof(*words) || cpu > INT16_MAX)
		return fail(error, "its description of the trace units is damaged");
	for (uint64_t i = 0; i < count; i++)
		words[MIN(i, MAX_UNIT_WORDS - 1)] = cursor_u64(body);
	if (magic == MAGIC_ETMV3) {
		scan->has_etmv3 = true;
		return true;
	}
	if (magic != MAGIC_ETMV4 && magic != MAGIC_ETE)
		return fail(error,
			    "CPU %" PRIu64 " has a trace unit of an unknown protocol (%#" PRIx64
			    "); only ETMv4 and ETE are supported",
			    cpu, magic);
	if (count < WORD_DEVARCH)
		return fail(error, "its description of the trace units lacks registers");
	add_unit(scan, magic, (int)cpu, words, count);
	return true;
}

static bool refuse_protocol(uint32_t type, GError **error)
{
	static const char *const names[] = {
		[1] = "Intel PT",
		[2] = "Intel BTS",
		[5] = "s390 CPU-MF",
		[6] = "HiSilicon PTT",
	};

	if (type < G_N_ELEMENTS(names) && names[type])
		return fail(error, "it holds %s trace; only ETMv4, ETE and SPE are supported",
			    names[type]);
	return fail(error,
		    "it holds trace of an unknown protocol (%u); only ETMv4 and ETE are supported",
		    type);
}

/* Version 1 has two words and no number. Later ones count their words, and those of each CPU. */
static bool read_spe_info(struct perf_recording *recording, struct file_cursor body, GError **error)
{
	struct file_cursor header = body;
	uint64_t cpus, words;

	recording->has_spe = true;
	recording->spe_pmu_type = cursor_u64(&header);
	if (body.left <= 2 * sizeof(uint64_t))
		return true;
	words = cursor_u64(&header);
	recording->spe_pmu_type = cursor_u64(&header);
	cpus = cursor_u64(&header);
	cursor_skip(&body, MIN(words, body.left) * sizeof(uint64_t));
	for (uint64_t i = 0; i < cpus && !body.overrun; i++) {
		struct spe_cpu cpu;

		cursor_u64(&body);
		cpu.cpu = (int)cursor_u64(&body);
		words = cursor_u64(&body);
		header = (struct file_cursor){
			body.at, .left = MIN(words, body.left / sizeof(uint64_t)) * sizeof(uint64_t)
		};
		cpu.midr = (uint32_t)cursor_u64(&header);
		cpu.pmu_type = cursor_u64(&header);
		cpu.least_period = cursor_u64(&header);
		cursor_skip(&body, MIN(words, body.left) * sizeof(uint64_t));
		if (cpu.pmu_type != UINT64_MAX)
			g_array_append_val(recording->spe_cpus, cpu);
	}
	return !body.overrun || fail(error, "its description of the SPE units is damaged");
}

/* From version 1 on each CPU's words are counted, so later versions are read in the same way. */
static bool read_info(struct recording_scan *scan, struct file_cursor body, GError **error)
{
	uint32_t type = (uint32_t)cursor_u64(&body);
	uint64_t version;
	uint32_t cpus;

	if (scan->recording->units->len || scan->recording->has_spe)
		return true;
	if (type == AUXTRACE_TYPE_SPE)
		return read_spe_info(scan->recording, body, error);
	if (type != AUXTRACE_TYPE_CORESIGHT)
		return refuse_protocol(type, error);
	version = cursor_u64(&body);
	cpus = (uint32_t)cursor_u64(&body);
	scan->recording->snapshots = cursor_u64(&body);
	for (uint32_t i = 0; i < cpus; i++)
		if (!read_unit(scan, &body, version, error))
			return false;
	if (scan->has_etmv3 && !scan->recording->units->len)
		return fail(error, "it holds ETMv3 or PTM trace; only ETMv4 and ETE are supported");
	return true;
}

static void read_clock(struct perf_recording *recording, struct file_cursor body)
{
	struct perf_time_conv conversion;

	cursor_take(&body, &conversion, sizeof(conversion));
	recording->clock = (struct raw_clock){ conversion.zero, conversion.mult, conversion.shift };
	recording->has_clock = (body.overrun || conversion.has_zero) && conversion.mult &&
			       conversion.mult <= UINT32_MAX && conversion.shift < 64;
}

static void read_event(struct recording_scan *scan, struct file_record *record)
{
	struct aux_event event = {
		.time = record->time,
		.order = scan->order,
		.cpu = record->cpu,
		.tid = record->tid,
		.is_start = record->type == PERF_RECORD_ITRACE_START,
	};

	if (event.is_start)
		event.tid = (int)(cursor_u64(&record->body) >> 32);
	else
		cursor_take(&record->body, &event.aux, sizeof(event.aux));
	if (!record->body.overrun)
		g_array_append_val(scan->recording->events, event);
	scan->has_timed |= record->time > 0;
}

static void read_piece(struct perf_recording *recording, struct file_record *record)
{
	struct perf_auxtrace header;
	struct aux_piece piece;

	cursor_take(&record->body, &header, sizeof(header));
	piece = (struct aux_piece){
		.cpu = MAX(header.cpu, -1),
		.tid = header.tid,
		.start = header.offset,
		.size = record->payload.size,
		.fd = fileno(recording->file->stream),
		.file_offset = record->payload.offset,
	};
	if (piece.size && piece.start < INT64_MAX)
		g_array_append_val(recording->pieces, piece);
}

static bool take_record(void *context, struct file_record *record, GError **error)
{
	struct recording_scan *scan = context;
	struct hw_id hw_id = { .cpu = record->cpu };

	scan->order++;
	scan->has_untimed |= record->attr && record->time == NO_TIME;
	switch (record->type) {
	case RECORD_AUXTRACE_INFO:
		return read_info(scan, record->body, error);
	case RECORD_TIME_CONV:
		read_clock(scan->recording, record->body);
		break;
	case RECORD_AUXTRACE:
		read_piece(scan->recording, record);
		break;
	case PERF_RECORD_AUX:
	case PERF_RECORD_ITRACE_START:
		read_event(scan, record);
		break;
	case PERF_RECORD_AUX_OUTPUT_HW_ID:
		hw_id.word = cursor_u64(&record->body);
		g_array_append_val(scan->hw_ids, hw_id);
		break;
	case PERF_RECORD_LOST:
		scan->recording->lost_records = true;
		break;
	default:
		break;
	}
	return true;
}

/* An id without a CPU belongs to the CPU that AUXTRACE_INFO gave it, or else to an unknown one. */
static void announce_somewhere(struct recording_scan *scan, int trace_id)
{
	GArray *units = scan->recording->units;
	struct perf_unit extra = g_array_index(units, struct perf_unit, 0);

	if (scan->announced[trace_id])
		return;
	scan->announced[trace_id] = true;
	for (unsigned i = 0; i < units->len; i++) {
		struct perf_unit *unit = &g_array_index(units, struct perf_unit, i);

		if (unit->registers.trace_id == trace_id) {
			unit->announced = true;
			return;
		}
	}
	extra.registers.cpu = -1;
	extra.registers.trace_id = trace_id;
	extra.announced = true;
	g_array_append_val(units, extra);
}

static void apply_hw_id(struct recording_scan *scan, const struct hw_id *hw_id)
{
	struct perf_unit *unit = perf_recording_unit(scan->recording, hw_id->cpu);
	unsigned major = (unsigned)(hw_id->word >> 60), minor = hw_id->word >> 56 & 0xf;
	int trace_id = hw_id->word & TRACE_ID_MASK;

	if (major) {
		scan->recording->unknown_trace_ids = true;
	} else if (unit) {
		unit->registers.trace_id = trace_id;
		unit->sink = minor ? (uint32_t)(hw_id->word >> 8) : 0;
		unit->announced = scan->recording->announces_cpus = true;
	} else {
		announce_somewhere(scan, trace_id);
	}
}

static int compare_events(const void *a, const void *b)
{
	const struct aux_event *x = a, *y = b;

	return (x->time > y->time) - (x->time < y->time);
}

static void settle_time(const struct recording_scan *scan)
{
	struct perf_recording *recording = scan->recording;
	const GPtrArray *attrs = recording->file->attrs;

	recording->ordinal_times =
		scan->has_untimed || (recording->events->len && !scan->has_timed);
	for (unsigned i = 0; recording->ordinal_times && i < recording->events->len; i++) {
		struct aux_event *event = &g_array_index(recording->events, struct aux_event, i);

		event->time = event->order;
	}
	g_array_sort(recording->events, compare_events);
	recording->has_clock &= !scan->other_time_source;
	for (unsigned i = 0; i < attrs->len; i++)
		recording->has_clock &= !((struct perf_event_attr *)attrs->pdata[i])->use_clockid;
}

/* Replace @piece by what it unpacks to. Of a frame that is cut or damaged, the start is kept. */
static bool unpack_piece(struct aux_piece *piece, int to, uint64_t *to_size, uint64_t file_size,
			 GError **error)
{
	g_autofree uint8_t *packed = g_malloc(UNPACK_SIZE), *bytes = g_malloc(UNPACK_SIZE);
	ZSTD_DCtx *zstd = allocated(ZSTD_createDCtx());
	ZSTD_inBuffer in = { packed, 0, 0 };
	ZSTD_outBuffer out = { bytes, UNPACK_SIZE, 0 };
	uint64_t read = 0, size = 0;
	bool going = true;

	while (going && (read < piece->size || in.pos < in.size || out.pos == out.size)) {
		if (in.pos == in.size) {
			in = (ZSTD_inBuffer){ packed, MIN(UNPACK_SIZE, piece->size - read), 0 };
			going = read_at(piece->fd, packed, in.size, piece->file_offset + read,
					error);
			read += in.size;
		}
		out.pos = 0;
		if (!going || ZSTD_isError(ZSTD_decompressStream(zstd, &out, &in)))
			break;
		size += out.pos;
		if (size > MAX_UNPACKED_PIECE)
			going = fail(error, "one record unpacks to over 1 GiB of trace");
		else if (*to_size + size > MAX_UNPACKED_PIECE + MAX_EXPANSION * file_size)
			going = fail(error, "its trace unpacks to over %d times its size",
				     MAX_EXPANSION);
		else if (!write_all(to, bytes, out.pos))
			going = fail_errno(error, "cannot unpack it in %s", g_get_tmp_dir());
	}
	ZSTD_freeDCtx(zstd);
	piece->fd = to;
	piece->file_offset = *to_size;
	piece->size = size;
	*to_size += size;
	return going;
}

/* simpleperf -z compresses the trace too; perf -z does not. */
static bool unpack_pieces(struct perf_recording *recording, GError **error)
{
	uint64_t size = 0;

	for (unsigned i = 0; recording->file->compressed && i < recording->pieces->len; i++) {
		struct aux_piece *piece = &g_array_index(recording->pieces, struct aux_piece, i);
		uint32_t magic;

		if (!read_at(piece->fd, &magic, sizeof(magic), piece->file_offset, NULL) ||
		    magic != ZSTD_MAGICNUMBER)
			continue;
		if (recording->unpacked < 0)
			recording->unpacked = scratch_open(error);
		if (recording->unpacked < 0 ||
		    !unpack_piece(piece, recording->unpacked, &size, recording->file->size, error))
			return false;
	}
	return true;
}

struct perf_recording *perf_recording_scan(struct perf_file *file, GError **error)
{
	AUTO(perf_recording) struct perf_recording *recording = g_new0(struct perf_recording, 1);
	g_autoptr(GArray) hw_ids = g_array_new(false, false, sizeof(struct hw_id));
	struct recording_scan scan = { .recording = recording, .hw_ids = hw_ids };

	recording->file = file;
	recording->unpacked = -1;
	recording->units = g_array_new(false, false, sizeof(struct perf_unit));
	recording->spe_cpus = g_array_new(false, false, sizeof(struct spe_cpu));
	recording->events = g_array_new(false, false, sizeof(struct aux_event));
	recording->pieces = g_array_new(false, false, sizeof(struct aux_piece));
	if (!perf_file_walk(file, take_record, &scan, error))
		return NULL;
	if (recording->has_spe && !recording->pieces->len) {
		set_error(
			error, 0, "it holds no record of SPE: %s%s",
			file->damage ? "the file " : "",
			file->damage
				?: "nothing ran that the event samples, or no snapshot was taken");
		return NULL;
	}
	if (!recording->units->len && !recording->has_spe) {
		if (file->damage)
			set_error(error, 0, "it holds no trace: the file %s", file->damage);
		else
			set_error(
				error, 0,
				"it holds no CoreSight trace: record with 'perf record -e cs_etm//'");
		return NULL;
	}
	for (unsigned i = 0; i < hw_ids->len && !recording->has_spe; i++)
		apply_hw_id(&scan, &g_array_index(hw_ids, struct hw_id, i));
	settle_time(&scan);
	return unpack_pieces(recording, error) ? g_steal_pointer(&recording) : NULL;
}

void perf_recording_free(struct perf_recording *recording)
{
	if (!recording)
		return;
	perf_file_free(recording->file);
	g_array_unref(recording->units);
	g_array_unref(recording->spe_cpus);
	g_array_unref(recording->events);
	g_array_unref(recording->pieces);
	close_fd(&recording->unpacked);
	g_free(recording);
}
