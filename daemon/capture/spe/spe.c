#include "daemon/capture/spe/spe.h"

#include "common/base/cpu_model.h"
#include "common/base/sysfs.h"
#include "common/perf/pmu_format.h"
#include "daemon/capture/coresight/hardware.h"
#include "daemon/capture/spe/spe_ring.h"
#include "daemon/runtime/log.h"

/* Unless capture.spe.memory is set. Half of the memory is for a snapshot's copy. */
#define MEMORY_FOR_EACH_CPU (4 * MIB)
#define MAX_MEMORY (256 * MIB)
#define MIN_RING_PAGES 2
#define MAX_RING_SIZE (256 * MIB)

/* The default period lets a ring hold this long, of a busy core's records at their largest. */
#define REACH_S 10
#define OPERATIONS_PER_S 4e9
#define RECORD_SIZE 64

/* Each interrupts a CPU, and a freeze waits for it. */
#define CHECKS_PER_TICK 4

struct spe_source {
	struct capture_source source;
	struct capture_setup setup;
	struct scope_place scope;
	char *problem; /* why nothing can be recorded */
	struct spe_ring *rings;
	unsigned n_rings, next_check;
	size_t ring_size;
	struct snapshot_memory *memory;
	bool paused, lacks_pmu;
	char *reported;
	void *items[CPU_SETSIZE]; /* for the pool */
};

static const char *common_problem(const struct spe_source *spe)
{
	return spe->paused ? "paused" : spe->problem ?: spe->scope.absence;
}

static unsigned count_recording(const struct spe_source *spe)
{
	unsigned count = 0;

	for (unsigned i = 0; i < spe->n_rings; i++)
		count += spe->rings[i].aux.state == RING_RECORDING;
	return count;
}

/* Why some or all CPUs that are online do not record, or NULL. */
static char *describe_problem(const struct spe_source *spe)
{
	if (common_problem(spe))
		return g_strdup(common_problem(spe));
	for (unsigned i = 0; i < spe->n_rings; i++) {
		const struct spe_ring *ring = &spe->rings[i];

		if (ring->aux.problem)
			return count_recording(spe) ? g_strdup_printf("CPU %d: %s", ring->unit.cpu,
								      ring->aux.problem)
						    : g_strdup(ring->aux.problem);
	}
	return count_recording(spe) ? NULL : g_strdup("its CPUs are offline");
}

static void report(struct spe_source *spe)
{
	g_autofree char *problem = describe_problem(spe);
	char *text = count_recording(spe)
			     ? g_strdup_printf("SPE records on %u CPUs%s%s", count_recording(spe),
					       problem ? "; " : "", problem ?: "")
			     : g_strconcat("SPE does not record: ", problem, NULL);

	if (g_strcmp0(text, spe->reported) != 0)
		capture_log(LOG_NOTICE, g_strdup(text));
	g_free(spe->reported);
	spe->reported = text;
}

static void tend(struct spe_source *spe)
{
	for (unsigned i = 0; i < spe->n_rings && !common_problem(spe); i++) {
		spe_ring_service(&spe->rings[i]);
		if (aux_ring_is_due(&spe->rings[i].aux))
			spe_ring_open(&spe->rings[i], spe->ring_size, &spe->scope);
	}
	report(spe);
}

static void close_rings(struct spe_source *spe)
{
	for (unsigned i = 0; i < spe->n_rings; i++) {
		const bool is_offline = spe->rings[i].aux.state == RING_OFFLINE;

		aux_ring_close(&spe->rings[i].aux);
		if (is_offline)
			spe->rings[i].aux.state = RING_OFFLINE;
	}
}

/* Even a disabled event keeps perf from having SPE. */
static void set_paused(struct capture_source *source, bool paused)
{
	struct spe_source *spe = (struct spe_source *)source;

	spe->paused = paused;
	if (paused)
		close_rings(spe);
	for (unsigned i = 0; i < spe->n_rings; i++)
		spe->rings[i].aux.retry_at = 0;
	tend(spe);
}

static void follow_cpu(struct spe_ring *ring, bool online)
{
	if (online)
		aux_ring_close(&ring->aux);
	else
		spe_ring_set_offline(ring);
}

static void cpu_changed(struct capture_source *source, int cpu, bool online)
{
	struct spe_source *spe = (struct spe_source *)source;

	for (unsigned i = 0; i < spe->n_rings; i++)
		if (spe->rings[i].unit.cpu == cpu)
			follow_cpu(&spe->rings[i], online);
	tend(spe);
}

/* Hotplug notices can be lost, and a CPU that went away took its event with it. */
static void retry(struct capture_source *source, const struct host_state *host)
{
	struct spe_source *spe = (struct spe_source *)source;

	for (unsigned i = 0; i < spe->n_rings; i++) {
		const bool online = cpu_in(spe->rings[i].unit.cpu, &host->online);

		if (online == (spe->rings[i].aux.state == RING_OFFLINE))
			follow_cpu(&spe->rings[i], online);
	}
	for (unsigned i = 0; i < MIN(spe->n_rings, CHECKS_PER_TICK); i++) {
		struct spe_ring *ring = &spe->rings[spe->next_check++ % spe->n_rings];

		if (ring->aux.state != RING_RECORDING)
			continue;
		if (aux_ring_is_alive(&ring->aux, spe->scope.fd >= 0))
			ring->aux.failures = 0;
		else
			aux_ring_close(&ring->aux);
	}
	tend(spe);
}

/* An event belongs to its cgroup for good. The records of one that has gone stay until there is
 * another. */
static void scope_changed(struct capture_source *source, const struct scope_place *place)
{
	struct spe_source *spe = (struct spe_source *)source;

	scope_place_clear(&spe->scope);
	spe->scope = scope_place_copy(place);
	if (place->path)
		close_rings(spe);
	tend(spe);
}

static bool is_outdated(const struct capture_source *source, const struct hardware *found)
{
	return ((const struct spe_source *)source)->lacks_pmu && found->has_spe;
}

static const char *shortage(const struct capture_source *source)
{
	const struct spe_source *spe = (const struct spe_source *)source;

	return spe->ring_size && !spe->memory ? spe->problem : NULL;
}

static void collect_ring(void *ring)
{
	spe_ring_collect(ring);
}

/* The rings hold seconds, so they run on through the freeze of the trace. */
static void collect(struct capture_source *source, struct snapshot *snapshot)
{
	struct spe_source *spe = (struct spe_source *)source;
	struct trace_part *part = trace_part_new(snapshot, spe->memory);
	g_autofree char *problem = describe_problem(spe);
	unsigned count = 0;

	for (unsigned i = 0; i < spe->n_rings; i++) {
		struct spe_ring *ring = &spe->rings[i];

		if (!ring->aux.bytes)
			continue;
		ring->part = part;
		ring->buffer = trace_part_add_buffer(part, "spe", RAW_SPE);
		spe->items[count++] = ring;
	}
	realtime_pool_run(spe->setup.pool, collect_ring, spe->items, count);
	if (count && spe->setup.config.kernel)
		part->part.kernel = NEEDS_KERNEL_SYMBOLS;
	if (problem)
		snapshot_add_note(snapshot, "SPE was not recording%s: %s",
				  count_recording(spe) ? " everywhere" : "", problem);
}

static size_t part_size(const struct capture_source *source)
{
	const struct spe_source *spe = (const struct spe_source *)source;

	return spe->memory ? spe->memory->size : 0;
}

static void spe_status(struct capture_source *source, struct sheet status)
{
	struct spe_source *spe = (struct spe_source *)source;
	g_autofree char *reason = NULL,
			*filters = spe_filters_describe(&spe->setup.config.spe.filters);
	uint64_t collisions = 0, losses = 0, period = 0;
	int64_t reach_ns = TIME_MAX;

	for (unsigned i = 0; i < spe->n_rings; i++) {
		struct spe_ring *ring = &spe->rings[i];

		spe_ring_service(ring);
		collisions += ring->collisions;
		losses += ring->losses;
		period = MAX(period, ring->unit.period);
		if (ring->aux.state == RING_RECORDING)
			reach_ns = MIN(reach_ns, spe_ring_reach(ring));
	}
	reason = describe_problem(spe);
	sheet_set_bool(status, "recording", count_recording(spe));
	sheet_set_text(status, "state",
		       spe->paused	      ? "paused"
		       : count_recording(spe) ? "recording"
		       : spe->problem	      ? "unavailable"
		       : spe->scope.absence   ? "waiting"
					      : "failed");
	sheet_set_text(status, "reason", reason);
	sheet_set_count(status, "recording_cpus", count_recording(spe));
	sheet_set_count(status, "period", period);
	sheet_set_text(status, "filters", filters);
	sheet_set_bool(status, "physical_addresses", spe->setup.config.spe.physical_addresses);
	sheet_set_time(status, "covers_ns", reach_ns);
	sheet_set_count(status, "collisions", collisions);
	sheet_set_count(status, "losses", losses);
	sheet_set_count(status, "ring_bytes", spe->ring_size);
	sheet_set_count(status, "max_bytes", 2 * part_size(source));
}

static void spe_free(struct capture_source *source)
{
	struct spe_source *spe = (struct spe_source *)source;

	close_rings(spe);
	scope_place_clear(&spe->scope);
	snapshot_memory_free(spe->memory);
	g_free(spe->rings);
	g_free(spe->problem);
	g_free(spe->reported);
	g_free(spe);
}

static const struct source_operations operations = {
	.start = set_paused,
	.free = spe_free,
	.set_paused = set_paused,
	.retry = retry,
	.cpu_changed = cpu_changed,
	.scope_changed = scope_changed,
	.is_outdated = is_outdated,
	.shortage = shortage,
	.collect = collect,
	.part_size = part_size,
	.status = spe_status,
};

/* Jitter keeps the period from falling in step with a loop. */
static bool describe_event(const char *pmu, const struct capture_config *config,
			   struct perf_event_attr *ret_attr, GError **error)
{
	const struct spe_filters *filters = &config->spe.filters;
	const struct {
		const char *name;
		uint64_t value;
	} terms[] = {
		{ "ts_enable", 1 },
		{ "jitter", 1 },
		{ "pa_enable", config->spe.physical_addresses },
		{ "branch_filter", filters->branches },
		{ "load_filter", filters->loads },
		{ "store_filter", filters->stores },
		{ "min_latency", filters->min_latency },
		{ "event_filter", filters->events },
	};
	uint64_t words[PMU_CONFIG_WORDS] = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(terms); i++) {
		g_autofree char *format = sysfs_text("%s/format/%s", pmu, terms[i].name);

		if (terms[i].value &&
		    !pmu_format_set(pmu_format_parse(format), words, terms[i].value))
			return fail(error, "the driver does not take %s=%" PRIu64, terms[i].name,
				    terms[i].value);
	}
	*ret_attr = (struct perf_event_attr){ .type = (uint32_t)sysfs_number(0, "%s/type", pmu),
					      .config = words[0],
					      .config1 = words[1],
					      .config2 = words[2],
					      .exclude_kernel = !config->kernel };
	return true;
}

/* A ring's period is at first the least that its PMU allows. A PMU's CPUs are of one model. */
static bool add_rings(struct spe_source *spe, const char *pmu, GArray *rings, GError **error)
{
	const struct capture_setup *setup = &spe->setup;
	const cpu_set_t cpus = spe_pmu_cpus(pmu), online = cpus_in_state(setup->sys, "online");
	const cpu_set_t present = cpus_in_state(setup->sys, "present");
	struct spe_ring ring = {
		.aux.event.fd = -1,
		.setup = setup,
		.unit = { .midr = -1,
			  .period = (uint64_t)sysfs_number(0, "%s/caps/min_interval", pmu),
			  .filters = setup->config.spe.filters },
	};

	if (!describe_event(pmu, &setup->config, &ring.attr, error))
		return false;
	for (int cpu = 0; cpu < CPU_SETSIZE && ring.unit.midr < 0; cpu++)
		ring.unit.midr = cpu_in(cpu, &cpus) ? cpu_midr(setup->sys, cpu) : -1;
	for (int cpu = 0; cpu < CPU_SETSIZE && rings->len < CPU_SETSIZE; cpu++) {
		ring.unit.cpu = cpu;
		ring.aux.state = cpu_in(cpu, &online) ? RING_CLOSED : RING_OFFLINE;
		if (cpu_in(cpu, &cpus) &&
		    cpu_in(cpu, setup->config.all_cpus ? &present : &setup->config.cpus))
			g_array_append_val(rings, ring);
	}
	return true;
}

static bool size_rings(struct spe_source *spe, GError **error)
{
	const struct spe_config *config = &spe->setup.config.spe;
	const uint64_t budget =
		config->memory ?: MIN(spe->n_rings * MEMORY_FOR_EACH_CPU, MAX_MEMORY);
	const uint64_t share =
		CLAMP(budget / 2 / spe->n_rings, MIN_RING_PAGES * page_size(), MAX_RING_SIZE);
	uint64_t period;

	spe->ring_size = (size_t)1 << (g_bit_storage(share) - 1);
	period = config->period
			 ?: (uint64_t)(REACH_S * OPERATIONS_PER_S * RECORD_SIZE /
				       (double)spe->ring_size);
	for (struct spe_ring *ring = spe->rings; ring < spe->rings + spe->n_rings; ring++)
		ring->attr.sample_period = ring->unit.period =
			spe_real_period(period, ring->unit.period);
	realtime_pool_prepare(spe->setup.pool, spe->n_rings);
	spe->memory = snapshot_memory_new(spe->n_rings * spe->ring_size, error);
	return spe->memory;
}

static bool plan(struct spe_source *spe, GError **error)
{
	g_autoptr(GPtrArray) pmus = spe_pmus(spe->setup.sys);
	g_autoptr(GArray) rings = g_array_new(false, false, sizeof(struct spe_ring));

	spe->lacks_pmu = !pmus->len;
	if (spe->lacks_pmu)
		return fail(error, "this machine has no SPE; `backtrail doctor` says why");
	for (unsigned i = 0; i < pmus->len; i++)
		if (!add_rings(spe, pmus->pdata[i], rings, error))
			return false;
	if (!rings->len)
		return fail(error, "no CPU that capture.cpus names has SPE");
	spe->n_rings = rings->len;
	spe->rings = g_array_steal(rings, NULL);
	return size_rings(spe, error);
}

struct capture_source *spe_source_new(const struct capture_setup *setup)
{
	struct spe_source *spe = g_new0(struct spe_source, 1);
	g_autoptr(GError) error = NULL;

	spe->source.operations = &operations;
	spe->setup = *setup;
	spe->scope =
		setup->scope ? scope_place_copy(setup->scope) : (struct scope_place){ .fd = -1 };
	if (!plan(spe, &error))
		spe->problem = g_strdup(error->message);
	return &spe->source;
}
