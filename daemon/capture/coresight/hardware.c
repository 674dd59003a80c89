#include "daemon/capture/coresight/hardware.h"

#include <string.h>

#include "common/base/cpu_model.h"
#include "common/base/sysfs.h"
#include "common/perf/pmu_format.h"

#define PMU "%s/bus/event_source/devices/cs_etm"
#define DEVICES "%s/bus/coresight/devices"
#define FIELD(value, high, low) (((value) >> (low)) & ((1u << ((high) - (low) + 1)) - 1))

/* TRCCONFIGR, which the decoder needs and the driver does not publish. */
#define CONFIGR_CONTEXT_ID (1u << 6)
#define CONFIGR_VMID (1u << 7 | 1u << 15)
#define CONFIGR_TIMESTAMP (1u << 11)

/* Where `timestamp` is an interval and not a flag: every 2^(11 - 1) cycles. Timestamps then take
 * about a hundredth of the trace, so a longer one would gain nothing.
 */
#define SPARSE_INTERVAL 11
/* The least ring that the default of capture.memory is meant to pay for, with its copy. */
#define DEFAULT_MEMORY_OF_CPU (2 * 4 * MIB)
/* The most that the page allocator gives in one piece, with 4 KiB pages. */
#define LARGEST_BLOCK (4 * MIB)
#define DEVID_NO_SCATTER_GATHER (1 << 24)
#define MAX_TOPOLOGY_STEPS 4096

const char *strategy_name(enum strategy strategy)
{
	static const char *const names[] = {
		[STRATEGY_TRBE] = "trbe-overwrite",
		[STRATEGY_TRBE_WRITABLE] = "trbe-writable",
		[STRATEGY_ETR] = "etr",
	};

	return names[strategy];
}

static bool kernel_is_before(const char *sys, const char *version)
{
	g_autofree char *release = sysfs_text("%s/../proc/sys/kernel/osrelease", sys);

	return strverscmp(release ?: "", version) < 0;
}

static struct pmu_format read_format(const char *sys, const char *name)
{
	g_autofree char *text = sysfs_text(PMU "/format/%s", sys, name);

	return pmu_format_parse(text);
}

static uint32_t read_register(const char *sys, int cpu, const char *name)
{
	return (uint32_t)sysfs_number(0, PMU "/cpu%d/%s", sys, cpu, name);
}

static struct raw_unit read_unit(const char *sys, int cpu)
{
	struct raw_unit unit = {
		.cpu = cpu,
		.profile = 'A',
		.memory_tid = -1,
		.idr0 = read_register(sys, cpu, "trcidr/trcidr0"),
		.idr1 = read_register(sys, cpu, "trcidr/trcidr1"),
		.idr2 = read_register(sys, cpu, "trcidr/trcidr2"),
		.idr8 = read_register(sys, cpu, "trcidr/trcidr8"),
		.devarch = read_register(sys, cpu, "mgmt/trcdevarch"),
		.authstatus = read_register(sys, cpu, "mgmt/trcauthstatus"),
	};

	unit.ete = FIELD(unit.devarch, 15, 0) == 0x5a13;
	return unit;
}

/* The thread id is in the VMID where the kernel runs at EL2; `contextid` is an alias of either. */
static void ask_for_thread_ids(const char *sys, struct trace_source *source)
{
	struct pmu_format alias = read_format(sys, "contextid"),
			  vmid = read_format(sys, "contextid2");
	bool at_el2 = vmid.bits && alias.word == vmid.word && alias.bits == vmid.bits;
	uint32_t idr2 = source->unit.idr2;
	bool able =
		at_el2 ? FIELD(idr2, 14, 10) >= 4 && FIELD(idr2, 30, 29) : FIELD(idr2, 9, 5) == 4;

	if (able && pmu_format_set(alias, source->config, 1))
		source->unit.configr |= at_el2 ? CONFIGR_VMID : CONFIGR_CONTEXT_ID;
}

/* The driver paces timestamps with one of the unit's counters, and will not start without. */
static void ask_for_timestamps(const char *sys, enum timestamp_rate wanted,
			       struct trace_source *source)
{
	struct pmu_format format = read_format(sys, "timestamp");
	uint32_t counters = FIELD(read_register(sys, source->cpu, "trcidr/trcidr5"), 30, 28);
	const bool sparse = wanted != TIMESTAMPS_DENSE && pmu_format_width(format) > 1;

	source->timestamps = TIMESTAMPS_OFF;
	if (wanted == TIMESTAMPS_OFF || !FIELD(source->unit.idr0, 28, 24) || !counters ||
	    !pmu_format_set(format, source->config, sparse ? SPARSE_INTERVAL : 1))
		return;
	source->unit.configr |= CONFIGR_TIMESTAMP;
	source->timestamps = sparse ? TIMESTAMPS_SPARSE : TIMESTAMPS_DENSE;
}

static char *link_name(const char *path)
{
	g_autofree char *target = g_file_read_link(path, NULL);

	return target ? g_path_get_basename(target) : NULL;
}

static void add_outputs(const char *sys, const char *device, GPtrArray *queue)
{
	g_autofree char *path = g_strdup_printf(DEVICES "/%s/connections", sys, device);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		g_autofree char *link = g_build_filename(path, name, NULL);
		char *next = g_str_has_prefix(name, "out:") ? link_name(link) : NULL;

		if (next)
			g_ptr_array_add(queue, next);
	}
}

/* The nearest ETR downstream of the CPU's trace unit. */
static char *find_etr(const char *sys, int cpu)
{
	g_autoptr(GPtrArray) queue = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *path = g_strdup_printf(PMU "/cpu%d", sys, cpu);
	g_autofree char *unit = link_name(path);

	if (unit)
		add_outputs(sys, unit, queue);
	for (unsigned i = 0; i < MIN(queue->len, MAX_TOPOLOGY_STEPS); i++) {
		const char *name = queue->pdata[i];

		if (g_str_has_prefix(name, "tmc_etr") && sysfs_exists(PMU "/sinks/%s", sys, name))
			return g_strdup(name);
		add_outputs(sys, name, queue);
	}
	return NULL;
}

/* For kernels that do not list the modes. A device tree has to allow the ETR's own. */
static bool seems_to_scatter(const char *sys, const char *sink)
{
	g_autoptr(GPtrArray) outputs = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *domain = sysfs_text(DEVICES "/%s/../iommu_group/type", sys, sink);

	add_outputs(sys, sink, outputs);
	for (unsigned i = 0; i < outputs->len; i++)
		if (g_str_has_prefix(outputs->pdata[i], "catu"))
			return true;
	if (domain && g_str_has_prefix(domain, "DMA"))
		return true;
	return !(sysfs_number(-1, DEVICES "/%s/mgmt/devid", sys, sink) & DEVID_NO_SCATTER_GATHER) &&
	       (!sysfs_exists(DEVICES "/%s/../of_node", sys, sink) ||
		sysfs_exists(DEVICES "/%s/../of_node/arm,scatter-gather", sys, sink));
}

/* Without scatter-gather an ETR needs contiguous memory. Asking for more than there is makes the
 * kernel complain, and then fall back to 1 MiB without telling us.
 */
static uint64_t etr_limit(const char *sys, const char *sink)
{
	g_autofree char *modes = sysfs_text(DEVICES "/%s/buf_modes_available", sys, sink);
	g_autofree char *memory = sysfs_text("%s/../proc/meminfo", sys);
	const char *line = memory ? strstr(memory, "CmaTotal:") : NULL;
	uint64_t contiguous =
		line ? KIB * g_ascii_strtoull(line + strlen("CmaTotal:"), NULL, 10) : 0;

	if (modes ? strstr(modes, "tmc-sg") || strstr(modes, "catu") : seems_to_scatter(sys, sink))
		return UINT64_MAX;
	/* Other drivers always have a little of the pool. */
	return MAX(contiguous - contiguous / 8, LARGEST_BLOCK);
}

static void choose_sink(const char *sys, enum sink_choice choice, struct trace_source *source)
{
	static const char *const missing[] = {
		[SINK_AUTO] =
			"there is no trace sink: load coresight-trbe (which needs kpti=off) or coresight-tmc, and see the kernel's log",
		[SINK_TRBE] =
			"there is no TRBE, which capture.sink asks for: load coresight-trbe (which needs kpti=off), and see the kernel's log",
		[SINK_ETR] =
			"no ETR can be reached, which capture.sink asks for: load coresight-tmc, coresight-funnel and coresight-replicator",
	};

	if (choice != SINK_ETR && sysfs_exists(PMU "/sinks/trbe%d", sys, source->cpu)) {
		source->sink = g_strdup_printf("trbe%d", source->cpu);
		source->sink_limit = UINT64_MAX;
		source->strategy = trbe_cannot_overwrite(cpu_midr(sys, source->cpu))
					   ? STRATEGY_TRBE_WRITABLE
					   : STRATEGY_TRBE;
	} else if (choice != SINK_TRBE && (source->sink = find_etr(sys, source->cpu))) {
		source->sink_limit = etr_limit(sys, source->sink);
		source->strategy = STRATEGY_ETR;
	} else {
		source->problem = g_strdup(missing[choice]);
		return;
	}
	pmu_format_set(read_format(sys, "sinkid"), source->config,
		       (uint64_t)sysfs_number(0, PMU "/sinks/%s", sys, source->sink));
}

/* State 0 is a plain WFI. The others may cut the CPU's power. */
static bool idle_loses_trbe(const char *sys, const struct trace_source *source)
{
	return source->strategy != STRATEGY_ETR &&
	       sysfs_exists("%s/devices/system/cpu/cpu%d/cpuidle/state1", sys, source->cpu) &&
	       kernel_is_before(sys, "7.2");
}

/* KVM turns trace off in a guest with the filter of Armv8.4, without which there is no ts_source.
 * Where the kernel is not at EL2, it did so only for a TRBE before Linux 6.14.
 */
static bool may_trace_guests(const char *sys, const struct trace_source *source)
{
	return sysfs_exists("%s/class/misc/kvm", sys) && source->strategy == STRATEGY_ETR &&
	       (sysfs_number(-1, PMU "/cpu%d/ts_source", sys, source->cpu) < 0 ||
		(!(source->unit.configr & CONFIGR_VMID) && kernel_is_before(sys, "6.14")));
}

static void describe_source(struct hardware *hardware, const struct capture_config *config,
			    struct trace_source *source)
{
	const char *sys = hardware->sys;

	if (!sysfs_exists(PMU "/cpu%d", sys, source->cpu)) {
		source->problem = g_strdup(
			"there is no trace unit: load coresight-etm4x; firmware or a hypervisor may also hide it");
		return;
	}
	source->unit = read_unit(sys, source->cpu);
	if (!source->unit.idr0) {
		source->problem = g_strdup("the trace unit is neither ETE nor ETMv4");
		return;
	}
	ask_for_thread_ids(sys, source);
	ask_for_timestamps(sys, config->timestamps, source);
	choose_sink(sys, config->sink, source);
	if (sysfs_number(-1, PMU "/cpu%d/ts_source", sys, source->cpu) > 1)
		hardware->timestamps_may_be_counter = false;
	if (source->problem)
		return;
	hardware->idle_loses_trbe |= idle_loses_trbe(sys, source);
	hardware->may_trace_guests |= may_trace_guests(sys, source);
}

static void find_sources(struct hardware *hardware, const struct capture_config *config)
{
	cpu_set_t present = cpus_in_state(hardware->sys, "present");

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		struct trace_source source = { .cpu = cpu,
					       .offline = !cpu_in(cpu, &hardware->online) };

		if (!cpu_in(cpu, config->all_cpus ? &present : &config->cpus))
			continue;
		if (!cpu_in(cpu, &present))
			source.problem = g_strdup("this machine has no such CPU");
		else if (source.offline)
			source.problem = g_strdup("the CPU is offline");
		else
			describe_source(hardware, config, &source);
		g_array_append_val(hardware->sources, source);
	}
}

static char *common_problem(const struct hardware *hardware)
{
	for (unsigned i = 0; i < hardware->sources->len; i++)
		if (!hardware_source(hardware, i)->problem)
			return NULL;
	return g_strdup(hardware->sources->len ? hardware_source(hardware, 0)->problem
					       : "sysfs lists no CPUs");
}

uint64_t trace_budget(const struct capture_config *config, unsigned cpus, uint64_t ram)
{
	if (config->memory_is_set)
		return config->memory;
	return MAX(config->memory, MIN(cpus * DEFAULT_MEMORY_OF_CPU, ram / 100));
}

static void source_clear(void *data)
{
	struct trace_source *source = data;

	g_free(source->problem);
	g_free(source->sink);
}

struct hardware *hardware_discover(const char *sys, const struct capture_config *config)
{
	struct hardware *hardware = g_new0(struct hardware, 1);
	int64_t type = sysfs_number(-1, PMU "/type", sys);

	hardware->sys = g_strdup(sys);
	hardware->online = cpus_in_state(sys, "online");
	hardware->has_spe = spe_is_present(sys);
	hardware->sources = g_array_new(false, false, sizeof(struct trace_source));
	g_array_set_clear_func(hardware->sources, source_clear);
	if (type < 0) {
#ifdef __aarch64__
		hardware->problem = g_strdup(
			"no CoreSight trace hardware was found (there is no cs_etm PMU): load the coresight and coresight-etm4x modules");
#else
		hardware->problem = g_strdup(
			"no CoreSight trace hardware was found (there is no cs_etm PMU): this is not an Arm machine");
#endif
		return hardware;
	}
	hardware->pmu_type = (uint32_t)type;
	hardware->timestamps_may_be_counter = true;
	hardware->reports_trace_ids = !kernel_is_before(sys, "6.3");
	find_sources(hardware, config);
	hardware->problem = common_problem(hardware);
	return hardware;
}

void hardware_free(struct hardware *hardware)
{
	if (!hardware)
		return;
	g_array_unref(hardware->sources);
	g_free(hardware->problem);
	g_free(hardware->sys);
	g_free(hardware);
}
