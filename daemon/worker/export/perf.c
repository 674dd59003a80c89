/* A perf.data with the session's trace, in the form that both perf 6.1 and later ones read. */
#include <string.h>

#include "common/cli/output_guard.h"
#include "common/store/raw.h"
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/export/perf_sideband.h"

#define INFO_VERSION 1
#define MAX_CPUS 680 /* more do not fit the record that describes them */
#define FIRST_RESERVED_TRACE_ID 0x70
#define HW_ID_WITH_SINK (UINT64_C(1) << 56)

/* Bits of the trace event's config. */
#define CONFIG_CONTEXT_ID (1u << 14)
#define CONFIG_VMID (1u << 15)
#define CONFIG_TIMESTAMPS (1u << 28)

/* perf knows one trace unit for each CPU. */
struct cpu {
	int number;
	struct raw_unit unit;
	bool framed;
};

struct layout {
	GArray *cpus;
	GHashTable *by_unit; /* CPU numbers */
	GHashTable *rings;   /* struct exported_ring, by CPU or thread */
	bool per_thread, has_clock, shares_ids;
};

struct exported_ring {
	int index;
	uint64_t head;
};

static struct cpu *find_cpu(const struct layout *layout, int number)
{
	for (unsigned i = 0; i < layout->cpus->len; i++)
		if (g_array_index(layout->cpus, struct cpu, i).number == number)
			return &g_array_index(layout->cpus, struct cpu, i);
	return NULL;
}

static bool id_is_taken(const struct layout *layout, int trace_id)
{
	for (unsigned i = 0; i < layout->cpus->len; i++)
		if (g_array_index(layout->cpus, struct cpu, i).unit.trace_id == trace_id)
			return true;
	return false;
}

/* Unframed trace does not carry its id, so it can be given any that is free. */
static int add_cpu(struct layout *layout, struct cpu cpu)
{
	const struct cpu *same = find_cpu(layout, cpu.number);

	if (same && same->framed == cpu.framed && same->unit.trace_id == cpu.unit.trace_id &&
	    same->unit.configr == cpu.unit.configr && same->unit.idr0 == cpu.unit.idr0)
		return cpu.number;
	while (cpu.number < 0 || find_cpu(layout, cpu.number))
		cpu.number++;
	for (int id = 1; !cpu.framed && id < FIRST_RESERVED_TRACE_ID &&
			 (!cpu.unit.trace_id || id_is_taken(layout, cpu.unit.trace_id));
	     id++)
		cpu.unit.trace_id = id;
	layout->shares_ids |= id_is_taken(layout, cpu.unit.trace_id);
	g_array_append_val(layout->cpus, cpu);
	return cpu.number;
}

static struct cpu read_cpu(sqlite3_stmt *row)
{
	return (struct cpu){
		.number = sql_int(row, 1, -1),
		.framed = sql_int(row, 2, 0) != RAW_UNFRAMED,
		.unit = { .buffer = sql_int64(row, 3, 0),
			  .trace_id = sql_int(row, 4, 0),
			  .ete = sql_int(row, 5, 0),
			  .configr = (uint32_t)sql_int64(row, 6, 0),
			  .idr0 = (uint32_t)sql_int64(row, 7, 0),
			  .idr1 = (uint32_t)sql_int64(row, 8, 0),
			  .idr2 = (uint32_t)sql_int64(row, 9, 0),
			  .idr8 = (uint32_t)sql_int64(row, 10, 0),
			  .devarch = (uint32_t)sql_int64(row, 11, 0),
			  .authstatus = (uint32_t)sql_int64(row, 12, 0) },
	};
}

static int compare_cpus(const void *a, const void *b)
{
	return ((const struct cpu *)a)->number - ((const struct cpu *)b)->number;
}

static bool read_cpus(sqlite3 *raw, struct layout *layout, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(
		raw, error,
		"SELECT units.id, cpu, framing, buffer, trace_id, ete, configr, idr0, idr1, idr2,"
		" idr8, devarch, authstatus FROM units JOIN buffers ON buffers.id = buffer"
		" ORDER BY framing = 0, cpu IS NULL, units.id",
		"");

	while (rows && sql_next(rows)) {
		if (sql_int(rows, 2, 0) > RAW_FRAMES)
			return fail(error, "perf cannot read trace from a trace port");
		g_hash_table_insert(layout->by_unit, GSIZE_TO_POINTER(sql_int64(rows, 0, 0)),
				    GINT_TO_POINTER(add_cpu(layout, read_cpu(rows))));
		if (layout->cpus->len > MAX_CPUS)
			return fail(error, "a perf.data cannot describe more than %d CPUs",
				    MAX_CPUS);
	}
	g_array_sort(layout->cpus, compare_cpus);
	return rows && sql_done(rows, error);
}

/* A run with its unit, or its buffer's first, and the one thread that it traces if there is one. */
#define RUNS                                                                                     \
	"(SELECT runs.*, units.id AS first_unit, framing != 0 AS framed,"                        \
	" iif(memory_tid IS NULL, tid, " G_STRINGIFY(                                            \
		BARE_METAL_TID) ") AS thread"                                                    \
				" FROM runs JOIN buffers ON buffers.id = runs.buffer"            \
				" JOIN units ON units.id = coalesce(unit, (SELECT min(id) FROM " \
				"units"                                                          \
				" WHERE units.buffer = runs.buffer)))"

static bool read_layout(sqlite3 *raw, struct layout *layout, GError **error)
{
	g_autoptr(sqlite3_stmt) row =
		sql_query(raw, error, "SELECT sum(size), count(thread) = count(*) FROM " RUNS, "");

	if (!row || !sql_next(row))
		return row && sql_done(row, error) && fail(error, "the session is damaged");
	if (!sql_int64(row, 0, 0))
		return fail(error, "there is nothing to export: the session has no trace");
	layout->per_thread = sql_int(row, 1, 0);
	return read_cpus(raw, layout, error);
}

static bool write_clock(const struct perf_export *perf, struct layout *layout, GError **error)
{
	g_autoptr(sqlite3_stmt) row = sql_query(
		perf->raw, error,
		"SELECT shift, mult, zero FROM clock, session WHERE NOT ordinal_times", "");
	struct perf_time_conv conversion = { .has_zero = 1 };

	layout->has_clock = row && sql_next(row);
	if (!layout->has_clock)
		return row && sql_done(row, error);
	conversion.shift = (uint64_t)sql_int64(row, 0, 0);
	conversion.mult = (uint64_t)sql_int64(row, 1, 0);
	conversion.zero = (uint64_t)sql_int64(row, 2, 0);
	perf_record_begin(perf->writer, RECORD_TIME_CONV, 0);
	perf_record_bytes(perf->writer, &conversion, sizeof(conversion));
	perf_record_end(perf->writer, NULL);
	return true;
}

static void write_info(struct perf_writer *writer, const struct layout *layout)
{
	perf_record_begin(writer, RECORD_AUXTRACE_INFO, 0);
	perf_record_u64(writer, AUXTRACE_TYPE_CORESIGHT);
	perf_record_u64(writer, INFO_VERSION);
	perf_record_pair(writer, (int)layout->cpus->len, PERF_WRITER_PMU);
	perf_record_u64(writer, false);
	for (unsigned i = 0; i < layout->cpus->len; i++) {
		const struct cpu *cpu = &g_array_index(layout->cpus, struct cpu, i);
		const struct raw_unit *unit = &cpu->unit;
		uint64_t words[] = { unit->configr,
				     (uint64_t)unit->trace_id,
				     unit->idr0,
				     unit->idr1,
				     unit->idr2,
				     unit->idr8,
				     unit->authstatus,
				     unit->devarch,
				     0 };
		size_t count = WORD_DEVARCH + unit->ete;

		words[count++] = layout->has_clock ? TS_SOURCE_VIRTUAL : UINT64_MAX;
		perf_record_u64(writer, unit->ete ? MAGIC_ETE : MAGIC_ETMV4);
		perf_record_u64(writer, (uint64_t)cpu->number);
		perf_record_u64(writer, count);
		perf_record_bytes(writer, words, count * sizeof(*words));
	}
	perf_record_end(writer, NULL);
}

static void write_sinks(struct perf_writer *writer, const struct layout *layout)
{
	log_warning("some CPUs share a trace id, so only perf 6.12 and later can read this file");
	for (unsigned i = 0; i < layout->cpus->len; i++) {
		const struct cpu *cpu = &g_array_index(layout->cpus, struct cpu, i);
		uint32_t sink = cpu->framed ? (uint32_t)cpu->unit.buffer : ~i;

		perf_record_begin(writer, PERF_RECORD_AUX_OUTPUT_HW_ID, 0);
		perf_record_u64(writer, HW_ID_WITH_SINK | (uint64_t)sink << 8 |
						(uint64_t)cpu->unit.trace_id);
		perf_record_end(writer, &(struct perf_stamp){ .cpu = cpu->number });
	}
}

static void write_aux(struct perf_writer *writer, struct perf_aux aux,
		      const struct perf_stamp *stamp)
{
	perf_record_begin(writer, PERF_RECORD_AUX, 0);
	perf_record_bytes(writer, &aux, sizeof(aux));
	perf_record_end(writer, stamp);
}

struct copy {
	FILE *out;
	uint64_t left;
};

static bool copy_chunk(void *context, const uint8_t *bytes, size_t size, UNUSED GError **error)
{
	struct copy *copy = context;

	size = MIN(size, copy->left);
	copy->left -= size;
	fwrite(bytes, 1, size, copy->out);
	return true;
}

static bool write_bytes(const struct perf_export *perf, int64_t run, struct perf_auxtrace header,
			GError **error)
{
	static const uint8_t zeros[sizeof(uint64_t)];
	struct copy copy = { perf->writer->out, header.size };
	size_t padding = -header.size % sizeof(zeros);

	header.size += padding;
	perf_record_begin(perf->writer, RECORD_AUXTRACE, 0);
	perf_record_bytes(perf->writer, &header, sizeof(header));
	perf_record_end(perf->writer, NULL);
	if (!raw_read_run(perf->raw, run, copy_chunk, &copy, error))
		return false;
	fwrite(zeros, 1, padding, copy.out);
	return !copy.left || fail(error, "the stored trace is damaged: a run is too short");
}

static struct exported_ring *find_ring(const struct layout *layout, const struct perf_stamp *stamp)
{
	void *key = GINT_TO_POINTER(layout->per_thread ? stamp->tid : stamp->cpu);
	struct exported_ring *ring = g_hash_table_lookup(layout->rings, key);

	if (!ring) {
		ring = g_new0(struct exported_ring, 1);
		ring->index =
			layout->per_thread ? (int)g_hash_table_size(layout->rings) : stamp->cpu;
		g_hash_table_insert(layout->rings, key, ring);
	}
	return ring;
}

enum { RUN_ID, RUN_UNIT, RUN_FRAMED, RUN_THREAD, RUN_FROM, RUN_UNTIL, RUN_LOSS, RUN_SIZE };

/* What was lost before the run is told as the kernel would: by an empty AUX record with a flag. */
static bool write_run(const struct perf_export *perf, const struct layout *layout,
		      sqlite3_stmt *run, GError **error)
{
	bool framed = sql_int(run, RUN_FRAMED, 0);
	int loss = sql_int(run, RUN_LOSS, 0);
	struct perf_stamp stamp = {
		.tid = sql_int(run, RUN_THREAD, 0),
		.cpu = GPOINTER_TO_INT(g_hash_table_lookup(
			layout->by_unit, GSIZE_TO_POINTER(sql_int64(run, RUN_UNIT, 0)))),
		.ns = sql_int64(run, RUN_FROM, 1),
	};
	struct exported_ring *ring = find_ring(layout, &stamp);
	struct perf_aux aux = { ring->head, (uint64_t)sql_int64(run, RUN_SIZE, 0),
				framed ? 0 : PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW };
	struct perf_auxtrace header = { .offset = ring->head, .index = ring->index };

	/* perf 6.1 looks for the bytes by CPU wherever a record names one. */
	if (layout->per_thread)
		stamp.cpu = -1;
	stamp.pid = perf_pid_of(perf, stamp.tid, sql_int64(run, RUN_FROM, NO_TIME));
	if (loss != RAW_LOSS_NONE)
		write_aux(perf->writer,
			  (struct perf_aux){ ring->head, 0,
					     loss == RAW_LOSS_WRAP ? PERF_AUX_FLAG_COLLISION
								   : PERF_AUX_FLAG_TRUNCATED },
			  &stamp);
	header.size = aux.size -= framed ? aux.size % FRAME_SIZE : 0;
	if (!aux.size)
		return true;
	perf_record_begin(perf->writer, PERF_RECORD_ITRACE_START, 0);
	perf_record_pair(perf->writer, stamp.pid, stamp.tid);
	perf_record_end(perf->writer, &stamp);
	stamp.ns = sql_int64(run, RUN_UNTIL, TIME_MAX / 2);
	write_aux(perf->writer, aux, &stamp);
	header.reference = (uint64_t)sql_int64(run, RUN_ID, 0);
	header.tid = layout->per_thread ? stamp.tid : -1;
	header.cpu = stamp.cpu;
	ring->head += aux.size + -aux.size % FRAME_SIZE;
	return write_bytes(perf, sql_int64(run, RUN_ID, 0), header, error);
}

static bool write_runs(const struct perf_export *perf, const struct layout *layout, GError **error)
{
	g_autoptr(sqlite3_stmt) runs = sql_query(
		perf->raw, error,
		"SELECT id, first_unit, framed, thread, from_ns, until_ns, loss, size FROM " RUNS
		" ORDER BY id",
		"");

	while (runs && sql_next(runs))
		if (!write_run(perf, layout, runs, error))
			return false;
	return runs && sql_done(runs, error);
}

/* If the event has timestamps, perf decodes nothing but trace with timestamps from CPUs' rings. */
static uint64_t event_config(const struct layout *layout)
{
	uint32_t configr = g_array_index(layout->cpus, struct cpu, 0).unit.configr;

	return (configr & CONFIGR_CONTEXT_ID ? CONFIG_CONTEXT_ID : 0) |
	       (configr & CONFIGR_VMID ? CONFIG_VMID : 0) |
	       (configr & CONFIGR_TIMESTAMPS && !layout->per_thread ? CONFIG_TIMESTAMPS : 0);
}

static bool write_file(const struct perf_export *perf, GError **error)
{
	g_autoptr(GArray) cpus = g_array_new(false, false, sizeof(struct cpu));
	g_autoptr(GHashTable) by_unit = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) rings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct layout layout = { .cpus = cpus, .by_unit = by_unit, .rings = rings };

	if (!read_layout(perf->raw, &layout, error) || !write_clock(perf, &layout, error))
		return false;
	write_info(perf->writer, &layout);
	if (layout.shares_ids)
		write_sinks(perf->writer, &layout);
	if (!perf_write_sideband(perf, error) || !write_runs(perf, &layout, error))
		return false;
	perf_writer_finish(perf->writer, event_config(&layout), perf->export->session->host);
	return true;
}

bool export_perf(const struct export *export, GError **error)
{
	g_autofree char *raw_path = store_file(export->store, export->id, "raw");
	g_autofree char *directory = export->symfs || !export->output->path
					     ? g_strdup(export->symfs)
					     : g_strconcat(export->output->name, ".symfs", NULL);
	g_autoptr(sqlite3) raw = sql_open(raw_path, &raw_format, error);
	AUTO(history) struct history *history = raw ? history_load(raw, error) : NULL;
	AUTO(perf_writer) struct perf_writer *writer = perf_writer_new(export->out);
	AUTO(symfs) struct symfs *symfs = symfs_new(export, directory);
	const struct perf_export perf = { export, raw, history, writer, symfs };

	if (!history ||
	    (directory &&
	     !output_spares_sessions(directory, export->store, export->store_option, error)) ||
	    !write_file(&perf, error))
		return false;
	if (!directory) {
		log_warning(
			"the binaries are not written: name a file with -o, or a directory with --symfs");
	} else if (!symfs_make_directory(directory, error)) {
		return false;
	} else {
		g_autofree char *quoted = g_shell_quote(directory), *shown = text_escape(quoted);

		fprintf(stderr, "Give perf the binaries with --symfs %s\n", shown);
	}
	return true;
}
