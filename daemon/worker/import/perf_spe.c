/* Each AUXTRACE record becomes a run, and each CPU or thread that has any a unit. */
#include "daemon/worker/import/perf_spe.h"

#include "daemon/worker/import/run_writer.h"

/* Where the driver's terms are in an event's attribute. */
#define BRANCH_FILTER_BIT 32
#define LOAD_FILTER_BIT 33
#define STORE_FILTER_BIT 34
#define MIN_LATENCY_MASK 0xfff

struct ring_flags {
	uint64_t collisions, losses;
	bool is_overwritten;
	GQueue loss_offsets; /* those that no piece has passed yet */
};

static void ring_flags_free(void *flags)
{
	g_queue_clear(&((struct ring_flags *)flags)->loss_offsets);
	g_free(flags);
}

static int ring_key(int cpu, int tid, bool per_thread)
{
	return per_thread ? tid : cpu;
}

static GHashTable *count_flags(const struct perf_recording *recording, bool per_thread)
{
	GHashTable *rings = g_hash_table_new_full(NULL, NULL, NULL, ring_flags_free);

	for (unsigned i = 0; i < recording->events->len; i++) {
		const struct aux_event *event =
			&g_array_index(recording->events, struct aux_event, i);
		void *key = GINT_TO_POINTER(ring_key(event->cpu, event->tid, per_thread));
		struct ring_flags *flags = g_hash_table_lookup(rings, key);

		if (!flags)
			g_hash_table_insert(rings, key, flags = g_new0(struct ring_flags, 1));
		flags->collisions += !!(event->aux.flags & PERF_AUX_FLAG_COLLISION);
		flags->losses += !!(event->aux.flags & PERF_AUX_FLAG_TRUNCATED);
		flags->is_overwritten |= !!(event->aux.flags & PERF_AUX_FLAG_OVERWRITE);
		if (event->aux.flags & PERF_AUX_FLAG_TRUNCATED && !flags->is_overwritten)
			g_queue_push_tail(&flags->loss_offsets,
					  GSIZE_TO_POINTER(event->aux.offset + event->aux.size));
	}
	return rings;
}

/* Version 1 of the header has only this, for the whole machine. */
static int64_t machine_midr(const struct perf_file *file)
{
	g_autofree char *text = perf_file_text(file, FEATURE_CPUID);

	return text && g_str_has_prefix(text, "0x") ? g_ascii_strtoll(text, NULL, 16) & UINT32_MAX
						    : -1;
}

/* A thread may have run on any CPU, so it has a model only if all are alike. */
static struct spe_cpu describe_cpu(const struct perf_recording *recording, int cpu)
{
	const struct spe_cpu *cpus = (const struct spe_cpu *)recording->spe_cpus->data;
	struct spe_cpu found = { cpu, machine_midr(recording->file), recording->spe_pmu_type,
				 perf_file_capability(recording->file, "arm_spe", "min_interval") };

	for (unsigned i = 0; i < recording->spe_cpus->len; i++) {
		if (cpus[i].cpu == cpu)
			return cpus[i];
		found.midr = !i || cpus[i].midr == found.midr ? cpus[i].midr : -1;
		found.least_period = MAX(found.least_period, cpus[i].least_period);
	}
	return found;
}

static int64_t add_unit(const struct perf_recording *recording, int cpu,
			const struct ring_flags *flags, sqlite3 *raw, GError **error)
{
	const struct spe_cpu model = describe_cpu(recording, cpu);
	struct raw_spe_unit unit = { cpu, model.midr, .collisions = flags->collisions,
				     .losses = flags->losses };

	if (recording->has_clock && !recording->ordinal_times)
		unit.clock = recording->clock;
	for (unsigned i = 0; i < recording->file->attrs->len && !unit.period; i++) {
		const struct perf_event_attr *attr = recording->file->attrs->pdata[i];

		if (attr->type != model.pmu_type)
			continue;
		unit.period = spe_real_period(attr->sample_period, model.least_period);
		unit.filters = (struct spe_filters){ attr->config >> BRANCH_FILTER_BIT & 1,
						     attr->config >> LOAD_FILTER_BIT & 1,
						     attr->config >> STORE_FILTER_BIT & 1,
						     attr->config2 & MIN_LATENCY_MASK,
						     attr->config1,
						     perf_attr_config3(attr) };
	}
	return raw_add_spe_unit(raw, &unit, error);
}

/* A snapshot of a ring that has wrapped is the whole ring, from its head on. A ring that was full
 * stays stopped until perf has read it, so that loss lies between two pieces.
 */
static enum raw_loss loss_before(const struct aux_piece *piece, struct ring_flags *flags)
{
	enum raw_loss loss = RAW_LOSS_NONE;

	if (flags->is_overwritten && !(piece->size & (piece->size - 1)))
		return RAW_LOSS_OVERWRITTEN;
	while (flags->loss_offsets.length &&
	       GPOINTER_TO_SIZE(g_queue_peek_head(&flags->loss_offsets)) <= piece->start) {
		g_queue_pop_head(&flags->loss_offsets);
		loss = RAW_LOSS_TRUNCATED;
	}
	return loss;
}

bool perf_spe_write(const struct perf_recording *recording, const struct import_target *target,
		    GError **error)
{
	struct ring_flags no_flags = { 0 };
	const struct aux_piece *pieces = (const struct aux_piece *)recording->pieces->data;
	const bool per_thread = recording->pieces->len && pieces[0].cpu < 0;
	g_autoptr(GHashTable) rings = count_flags(recording, per_thread);
	g_autoptr(GHashTable) units = g_hash_table_new(NULL, NULL);
	AUTO(run_writer) struct run_writer *writer = run_writer_new(target, recording->file->size);

	for (unsigned i = 0; i < recording->pieces->len; i++) {
		const struct aux_piece *piece = &pieces[i];
		void *key = GINT_TO_POINTER(ring_key(piece->cpu, piece->tid, per_thread));
		struct ring_flags *flags = g_hash_table_lookup(rings, key) ?: &no_flags;
		const struct raw_run run = {
			.buffer = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(units, key))
					  ?: add_unit(recording, piece->cpu, flags, target->raw,
						      error),
			.tid = per_thread ? piece->tid : -1,
			.from_ns = NO_TIME,
			.until_ns = NO_TIME,
			.loss = loss_before(piece, flags),
		};

		g_hash_table_insert(units, key, GSIZE_TO_POINTER(run.buffer));
		run_writer_begin(writer, &run);
		if (!run.buffer ||
		    !run_writer_copy(writer, piece->fd, piece->file_offset, piece->size, error) ||
		    !run_writer_end(writer, error))
			return false;
	}
	return true;
}
