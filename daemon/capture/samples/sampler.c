#include "daemon/capture/samples/sampler.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "daemon/capture/coresight/hardware.h"
#include "daemon/capture/samples/samples.h"
#include "daemon/runtime/log.h"

/* A freeze waits for them. */
#define RETRIES_AT_ONCE 4

struct sampler_reading {
	uint64_t count, time_running;
};

struct sampled_cpu {
	int cpu;
	struct stack_ring ring; /* the logs own it; not mapped unless the CPU is sampled */
	const char *event;
	char *problem; /* why it is not sampled */
	bool offline;
	int64_t from_ns;
};

struct sampler {
	struct capture_source source;
	struct capture_setup setup;
	char *problem;
	GArray *cpus;
	unsigned frequency; /* as configured, or as much as the kernel allows */
	int64_t max_rate;   /* which the kernel lowers by itself where sampling proves slow */
	struct sample_memory memory; /* for each CPU */
	struct sample_logs *logs;
	unsigned next_retry;
	bool paused;
};

/* The one after @cpu, or the first after NULL; NULL after the last. */
static struct sampled_cpu *next_cpu(const struct sampler *sampler, const struct sampled_cpu *cpu)
{
	struct sampled_cpu *all = (struct sampled_cpu *)sampler->cpus->data;
	size_t index = cpu ? (size_t)(cpu - all) + 1 : 0;

	return index < sampler->cpus->len ? &all[index] : NULL;
}

static int64_t sampler_now(const struct sampler *sampler)
{
	return sampler->setup.now(sampler->setup.clock);
}

static void clear_cpu(void *cpu)
{
	g_clear_pointer(&((struct sampled_cpu *)cpu)->problem, g_free);
}

/* The packer closes the event a moment later, but its counter is free at once. */
static void stop_event(struct sampled_cpu *cpu)
{
	if (cpu->ring.event.page)
		ioctl(cpu->ring.event.fd, PERF_EVENT_IOC_DISABLE, 0);
	cpu->ring.event = (struct perf_event){ .fd = -1 };
}

/* The CPU keeps its samples. */
static void end_cpu(const struct sampler *sampler, struct sampled_cpu *cpu)
{
	if (!cpu->ring.event.page)
		return;
	stop_event(cpu);
	sample_logs_end_ring(sampler->logs, cpu->cpu, sampler_now(sampler));
}

static cpu_set_t choose_cpus(struct sampler *sampler, const char *sys)
{
	cpu_set_t online = cpus_in_state(sys, "online"), present = cpus_in_state(sys, "present");
	const cpu_set_t *wanted =
		sampler->setup.config.all_cpus ? &present : &sampler->setup.config.cpus;

	for (int number = 0; number < CPU_SETSIZE; number++) {
		struct sampled_cpu cpu = { number, .ring.event.fd = -1,
					   .offline = !cpu_in(number, &online) };

		if (cpu_in(number, wanted))
			g_array_append_val(sampler->cpus, cpu);
	}
	CPU_AND(&online, &online, wanted);
	return online;
}

static void sampler_free(struct capture_source *source)
{
	struct sampler *sampler = (struct sampler *)source;

	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		stop_event(cpu);
	g_array_unref(sampler->cpus);
	sample_logs_free(sampler->logs);
	g_free(sampler->problem);
	g_free(sampler);
}

static bool read_event(const struct stack_ring *ring, struct sampler_reading *ret_reading)
{
	return read(ring->event.fd, ret_reading, sizeof(*ret_reading)) == sizeof(*ret_reading);
}

/* A pinned event that the PMU has no room for reads as empty. */
static bool has_counter(struct stack_ring *ring, GError **error)
{
	struct sampler_reading reading;

	if (read_event(ring, &reading))
		return true;
	perf_event_close(&ring->event);
	return fail(error, "the PMU has no counter left");
}

/* Where memory is short, a smaller ring is better than none. */
static bool open_event(const struct sampler *sampler, struct sampled_cpu *cpu, bool cycles,
		       GError **error)
{
	const struct perf_event_attr attr = {
		.type = cycles ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE,
		.config = cycles ? (uint64_t)PERF_COUNT_HW_CPU_CYCLES : PERF_COUNT_SW_CPU_CLOCK,
		.sample_freq = sampler->frequency,
		.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
		.freq = true,
		.pinned = true,
		.exclude_idle = !cycles,
		.exclude_callchain_kernel = !sampler->setup.config.kernel,
	};
	size_t size = sampler->memory.ring;

	cpu->event = cycles ? "cycles" : "cpu-clock";
	while (!stack_ring_open(&cpu->ring, attr, NULL, cpu->cpu, size, SAMPLED_STACK_SIZE,
				error)) {
		if (((*error)->code != EPERM && (*error)->code != ENOMEM) ||
		    (size /= 2) < MIN_SAMPLE_RING_SIZE)
			return false;
		g_clear_error(error);
	}
	return has_counter(&cpu->ring, error);
}

static void open_cpu(const struct sampler *sampler, struct sampled_cpu *cpu)
{
	g_autoptr(GError) no_cycles = NULL, error = NULL;

	clear_cpu(cpu);
	cpu->from_ns = sampler_now(sampler);
	if (open_event(sampler, cpu, true, &no_cycles) || open_event(sampler, cpu, false, &error))
		sample_logs_add_ring(sampler->logs, cpu->cpu, cpu->event, cpu->ring, cpu->from_ns);
	else
		cpu->problem = g_strdup(error->message);
}

static bool is_recording(const struct sampled_cpu *cpu)
{
	return cpu->ring.event.page;
}

static const char *cpu_problem(const struct sampler *sampler, const struct sampled_cpu *cpu)
{
	if (is_recording(cpu))
		return NULL;
	return cpu->offline	 ? "the CPU is offline"
	       : sampler->paused ? "paused"
				 : sampler->problem ?: cpu->problem;
}

static unsigned count_recording(const struct sampler *sampler)
{
	unsigned count = 0;

	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		count += is_recording(cpu);
	return count;
}

/* Why some or all CPUs are not sampled, or NULL. */
static char *describe_problem(const struct sampler *sampler)
{
	unsigned idle = sampler->cpus->len - count_recording(sampler);

	if (sampler->problem)
		return g_strdup(sampler->problem);
	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		if (!is_recording(cpu))
			return idle == sampler->cpus->len
				       ? g_strdup(cpu_problem(sampler, cpu))
				       : g_strdup_printf(
						 "%u of %u CPUs are not sampled; CPU %d: %s", idle,
						 sampler->cpus->len, cpu->cpu,
						 cpu_problem(sampler, cpu));
	return NULL;
}

static void report(const struct sampler *sampler)
{
	g_autofree char *reason = describe_problem(sampler);

	capture_log(LOG_NOTICE,
		    sampler->paused ? g_strdup("sampling is paused")
				    : g_strdup_printf("sampling %u CPUs at %u Hz%s%s",
						      count_recording(sampler), sampler->frequency,
						      reason ? "; " : "", reason ?: ""));
}

/* All CPUs of a session have one frequency. */
static void choose_frequency(struct sampler *sampler)
{
	const unsigned before = sampler->frequency;

	if (!count_recording(sampler))
		sampler->frequency =
			(unsigned)CLAMP(sampler->max_rate, 1, sampler->setup.config.frequency);
	if (sampler->frequency != before && sampler->logs)
		sample_logs_clear(sampler->logs);
}

static void set_paused(struct capture_source *source, bool paused)
{
	struct sampler *sampler = (struct sampler *)source;

	sampler->paused = paused;
	choose_frequency(sampler);
	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		if (paused) {
			stop_event(cpu);
			clear_cpu(cpu);
		} else if (!is_recording(cpu) && !cpu->offline && !sampler->problem) {
			open_cpu(sampler, cpu);
		}
	if (paused && sampler->logs)
		sample_logs_clear(sampler->logs);
	report(sampler);
}

static void retry(struct capture_source *source, const struct host_state *host)
{
	struct sampler *sampler = (struct sampler *)source;
	unsigned before = count_recording(sampler), tries = 0;

	sampler->max_rate = host->max_sample_rate;
	for (unsigned i = 0; i < sampler->cpus->len && tries < RETRIES_AT_ONCE; i++) {
		struct sampled_cpu *cpu =
			&g_array_index(sampler->cpus, struct sampled_cpu,
				       sampler->next_retry++ % sampler->cpus->len);

		if (!cpu->problem || cpu->offline)
			continue;
		/* The kernel would refuse this CPU the others' frequency, so all begin again. */
		if (before && sampler->max_rate < sampler->frequency) {
			set_paused(source, true);
			set_paused(source, false);
			return;
		}
		choose_frequency(sampler);
		open_cpu(sampler, cpu);
		tries++;
	}
	if (count_recording(sampler) > before)
		report(sampler);
}

static void cpu_changed(struct capture_source *source, int number, bool online)
{
	struct sampler *sampler = (struct sampler *)source;

	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		if (cpu->cpu == number && !online && !cpu->offline) {
			end_cpu(sampler, cpu);
			cpu->offline = true;
		}
}

/* The clock of an event stops for good when its CPU goes offline. */
static bool has_stopped(const struct stack_ring *ring)
{
	struct sampler_reading first, second;

	return !read_event(ring, &first) || !read_event(ring, &second) ||
	       first.time_running == second.time_running;
}

static bool is_outdated(const struct capture_source *source, const struct hardware *found)
{
	const struct sampler *sampler = (const struct sampler *)source;
	cpu_set_t online = found->online;

	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));) {
		if (cpu_in(cpu->cpu, &online) &&
		    (cpu->offline || (cpu->ring.event.page && has_stopped(&cpu->ring))))
			return true;
		CPU_CLR((size_t)cpu->cpu, &online);
	}
	return sampler->setup.config.all_cpus && CPU_COUNT(&online);
}

/* The CPUs that are still online go on without a break. */
static void take_over(struct capture_source *source, struct capture_source *old_source)
{
	struct sampler *sampler = (struct sampler *)source, *old = (struct sampler *)old_source;

	if (!sampler->logs || !old->logs || sampler->memory.log != old->memory.log)
		return;
	for (struct sampled_cpu *was = NULL; (was = next_cpu(old, was));) {
		for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
			if (cpu->cpu == was->cpu && is_recording(was) && !has_stopped(&was->ring)) {
				*cpu = *was;
				was->ring.event = (struct perf_event){ .fd = -1 };
			}
		end_cpu(old, was);
	}
	sample_logs_free(sampler->logs);
	sampler->logs = g_steal_pointer(&old->logs);
	sampler->frequency = old->frequency;
}

static const char *shortage(const struct capture_source *source)
{
	const struct sampler *sampler = (const struct sampler *)source;

	return sampler->memory.ring ? sampler->problem : NULL;
}

static size_t part_size(const struct capture_source *source)
{
	const struct sampler *sampler = (const struct sampler *)source;

	return sampler->logs ? sample_logs_size(sampler->logs) : 0;
}

static void collect(struct capture_source *source, struct snapshot *snapshot)
{
	const struct sampler *sampler = (const struct sampler *)source;
	g_autofree char *problem = describe_problem(sampler);

	samples_collect(snapshot, sampler->logs, sampler->frequency,
			sampler->setup.config.kernel ? NEEDS_KERNEL_SYMBOLS : NEEDS_NO_KERNEL,
			sampler_now(sampler));
	if (problem)
		snapshot_add_note(snapshot, "%s%s",
				  count_recording(sampler) ? "" : "no CPU is sampled: ", problem);
}

static int64_t coverage(const struct sampler *sampler, const struct sampled_cpu *cpu)
{
	int64_t from_ns = MAX(cpu->from_ns, sample_logs_reach(sampler->logs, cpu->cpu));

	return MIN(sampler_now(sampler) - from_ns, RECENT_NS);
}

static int64_t least_coverage(const struct sampler *sampler)
{
	int64_t least_ns = TIME_MAX;

	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		if (is_recording(cpu))
			least_ns = MIN(least_ns, coverage(sampler, cpu));
	return least_ns == TIME_MAX ? NO_TIME : least_ns;
}

static void add_cpu_status(const struct sampler *sampler, const struct sampled_cpu *cpu,
			   struct sheet row)
{
	bool recording = is_recording(cpu);

	sheet_set_int(row, "cpu", cpu->cpu);
	sheet_set_text(row, "state",
		       recording	 ? "recording"
		       : cpu->offline	 ? "offline"
		       : sampler->paused ? "paused"
					 : "failed");
	sheet_set_text(row, "reason", cpu_problem(sampler, cpu));
	sheet_set_text(row, "sink", recording ? cpu->event : NULL);
	sheet_set_text(row, "strategy", SAMPLED_SOURCE);
	sheet_set_count(row, "ring_bytes", recording ? cpu->ring.event.page->data_size : 0);
	sheet_set_count(row, "planned_bytes", sampler->memory.ring);
	sheet_set_count(row, "asked_bytes", sampler->memory.ring);
	sheet_set_count(row, "restarts", 0);
	sheet_set_time(row, "covers_ns", recording ? coverage(sampler, cpu) : NO_TIME);
}

static void sampler_status(struct capture_source *source, struct sheet status)
{
	const struct sampler *sampler = (const struct sampler *)source;
	struct sheet cpus;
	g_autofree char *reason = describe_problem(sampler);
	bool recording = count_recording(sampler);

	sheet_set_bool(status, "recording", recording);
	sheet_set_text(status, "state",
		       sampler->paused ? "paused"
		       : recording     ? "recording"
				       : "failed");
	sheet_set_text(status, "reason", reason);
	sheet_set_text(status, "mode", SAMPLED_SOURCE);
	sheet_set_bool(status, "kernel", sampler->setup.config.kernel);
	sheet_set_count(status, "frequency", sampler->frequency);
	sheet_set_text(status, "why_not_trace", NULL);
	sheet_set_count(status, "snapshot_bytes", part_size(source));
	sheet_set_time(status, "covers_ns", least_coverage(sampler));
	sheet_set_count(status, "max_bytes",
			sampler->cpus->len * (sampler->memory.ring + sampler->memory.log));
	cpus = sheet_set_array(status, "cpus");
	for (struct sampled_cpu *cpu = NULL; (cpu = next_cpu(sampler, cpu));)
		add_cpu_status(sampler, cpu, sheet_append_object(cpus));
}

static const struct source_operations operations = {
	.take_over = take_over,
	.start = set_paused,
	.free = sampler_free,
	.set_paused = set_paused,
	.retry = retry,
	.cpu_changed = cpu_changed,
	.is_outdated = is_outdated,
	.shortage = shortage,
	.collect = collect,
	.part_size = part_size,
	.status = sampler_status,
};

struct capture_source *sampler_new(const struct capture_setup *setup)
{
	struct sampler *sampler = g_new(struct sampler, 1);
	g_autoptr(GError) error = NULL;
	cpu_set_t cpus;

	*sampler =
		(struct sampler){ { &operations },
				  *setup,
				  .cpus = g_array_new(false, false, sizeof(struct sampled_cpu)) };
	g_array_set_clear_func(sampler->cpus, clear_cpu);
	sampler->max_rate = host_state_read(setup->sys).max_sample_rate;
	cpus = choose_cpus(sampler, setup->sys);
	if (!CPU_COUNT(&cpus)) {
		sampler->problem = g_strdup("no CPU that capture.cpus names is online");
		return &sampler->source;
	}
	sampler->memory = memory_for_samples(&setup->config, sampler->cpus->len);
	sampler->logs = sample_logs_new(setup, sampler->memory, &error);
	sampler->problem = error ? g_strdup(error->message) : NULL;
	return &sampler->source;
}
