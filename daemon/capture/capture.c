#include "daemon/capture/capture.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "daemon/capture/coresight/group.h"
#include "daemon/capture/samples/sampler.h"
#include "daemon/runtime/log.h"

#define TICK_NS (2 * NS_PER_S)
/* Each check interrupts a CPU, and a freeze waits for it. */
#define CHECKS_PER_TICK 4
/* A ring and its copy in the snapshot; an ETR also has the driver's buffer. */
#define COPIES(strategy) ((strategy) == STRATEGY_ETR ? 3 : 2)
#define MAX_RING_SIZE (1024 * MIB)
#define LEAST_SPARE_MEMORY (64 * MIB)

struct capture {
	struct capture_config config;
	struct hardware *hardware;
	struct ring_setup setup;
	struct sampler *sampler; /* if set, it records, and there are no rings */
	char *problem;		 /* why nothing can be traced */
	struct ring *rings;	 /* one for each source, traceable or not */
	unsigned n_rings, next_check;
	GPtrArray *groups;
	struct group *group_of_cpu[CPU_SETSIZE];
	struct snapshot_memory *memory;
	struct timer tick, gauge;
	int awake_fd;
	bool paused, lacks_memory;
	char *reported; /* the last state that was logged */
};

static struct group *group_at(const struct capture *capture, unsigned index)
{
	return capture->groups->pdata[index];
}

static void group_free(void *data)
{
	struct group *group = data;

	group_close(group);
	g_ptr_array_unref(group->rings);
	g_free(group);
}

static struct group *group_for(struct capture *capture, const struct trace_source *source)
{
	struct group *group;

	for (unsigned i = 0; source->strategy == STRATEGY_ETR && i < capture->groups->len; i++)
		if (strcmp(group_at(capture, i)->sink, source->sink) == 0)
			return group_at(capture, i);
	group = g_new0(struct group, 1);
	group->sys = capture->hardware->sys;
	group->sink = source->sink;
	group->strategy = source->strategy;
	group->rings = g_ptr_array_new();
	g_ptr_array_add(capture->groups, group);
	return group;
}

static size_t ring_size_within(uint64_t bytes)
{
	return (size_t)1 << (g_bit_storage(CLAMP(bytes, group_min_size(), MAX_RING_SIZE)) - 1);
}

/* Every CPU has an equal share of the budget, and a ring is a power of two. Returns their sum. */
static size_t size_rings(struct capture *capture, unsigned cpus)
{
	size_t total = 0, etrs = 0;

	for (unsigned i = 0; i < capture->groups->len; i++)
		etrs += group_at(capture, i)->strategy == STRATEGY_ETR;
	for (unsigned i = 0; i < capture->groups->len; i++) {
		struct group *group = group_at(capture, i);
		const struct ring *first = group->rings->pdata[0];
		uint64_t share = capture->config.memory * group->rings->len / cpus;

		group->asked_size = ring_size_within(share / COPIES(group->strategy));
		group->wanted_size =
			MIN(group->asked_size,
			    ring_size_within(first->source->sink_limit / MAX(etrs, 1)));
		total += group->wanted_size;
	}
	return total;
}

static void plan(struct capture *capture)
{
	g_autoptr(GError) error = NULL;
	unsigned traceable = 0;

	capture->n_rings = capture->hardware->sources->len;
	capture->rings = g_new(struct ring, capture->n_rings);
	for (unsigned i = 0; i < capture->n_rings; i++) {
		const struct trace_source *source = hardware_source(capture->hardware, i);

		ring_init(&capture->rings[i], &capture->setup, source);
		if (source->problem || capture->problem)
			continue;
		capture->group_of_cpu[source->cpu] = group_for(capture, source);
		g_ptr_array_add(capture->group_of_cpu[source->cpu]->rings, &capture->rings[i]);
		traceable++;
	}
	if (!traceable)
		return;
	capture->memory = snapshot_memory_new(size_rings(capture, traceable), &error);
	if (capture->memory)
		return;
	capture->lacks_memory = true;
	capture->problem = g_strdup(error->message);
	g_ptr_array_set_size(capture->groups, 0);
	memset(capture->group_of_cpu, 0, sizeof(capture->group_of_cpu));
}

static const char *ring_problem(const struct capture *capture, const struct ring *ring)
{
	if (ring->state == RING_RECORDING)
		return NULL;
	if (ring->state == RING_OFFLINE)
		return "the CPU is offline";
	if (capture->paused)
		return "paused";
	return ring->source->problem ?: capture->problem ?: ring->problem ?: "not started";
}

static unsigned count_recording(const struct capture *capture)
{
	unsigned count = 0;

	for (unsigned i = 0; i < capture->n_rings; i++)
		count += capture->rings[i].state == RING_RECORDING;
	return count;
}

/* Of the CPUs that do not record, the first that could. Else NULL. */
static const struct ring *first_idle_ring(const struct capture *capture)
{
	const struct ring *found = NULL;

	for (unsigned i = capture->n_rings; i-- > 0;) {
		const struct ring *ring = &capture->rings[i];

		if (ring->state != RING_RECORDING && (!found || ring->problem || !found->problem))
			found = ring;
	}
	return found;
}

/* Why some or all CPUs do not record, or NULL if all do. */
static char *capture_reason(const struct capture *capture)
{
	const struct ring *ring = first_idle_ring(capture);

	if (capture->problem || !ring)
		return g_strdup(capture->problem);
	if (!count_recording(capture))
		return g_strdup(ring_problem(capture, ring));
	return g_strdup_printf("%u of %u CPUs are not traced; CPU %d: %s",
			       capture->n_rings - count_recording(capture), capture->n_rings,
			       ring->source->cpu, ring_problem(capture, ring));
}

static void log_state(void *context)
{
	g_autofree char *text = context;

	log_message(g_str_has_prefix(text, "tracing") ? LOG_INFO : LOG_WARNING, "%s", text);
}

/* The main thread writes the line, since the log may block. */
static void report(struct capture *capture)
{
	g_autofree char *reason = capture_reason(capture), *text = NULL;

	if (capture->paused)
		text = g_strdup("tracing is paused");
	else if (reason)
		text = g_strconcat(count_recording(capture) ? "" : "not tracing: ", reason, NULL);
	else
		text = g_strdup_printf("tracing %u CPUs (%s)", capture->n_rings,
				       strategy_name(group_at(capture, 0)->strategy));
	if (g_strcmp0(text, capture->reported) == 0)
		return;
	job_post(log_state, g_strdup(text));
	g_free(capture->reported);
	capture->reported = g_steal_pointer(&text);
}

static void tend(struct capture *capture)
{
	for (unsigned i = 0; i < capture->groups->len && !capture->paused; i++)
		group_tend(group_at(capture, i));
	thread_visit(capture->setup.thread, -1);
	report(capture);
}

static void mark_offline(struct ring *ring)
{
	/* A TRBE's trace went with its CPU; an ETR still has it. */
	if (ring->source->strategy != STRATEGY_ETR) {
		ring_close(ring);
	} else if (ring->state == RING_RECORDING) {
		ring_disable(ring);
		ring_settle(ring, RAW_LOSS_NONE);
	}
	ring->state = RING_OFFLINE;
}

/* Hotplug notices can be lost, and a CPU that went away took its event with it. */
static void check_ring(struct capture *capture, struct ring *ring)
{
	cpu_set_t online;

	if (ring->state == RING_RECORDING && ring_is_alive(ring)) {
		ring->failures = 0;
		return;
	}
	if (ring->state != RING_RECORDING && ring->state != RING_OFFLINE)
		return;
	online = cpus_in_state(capture->hardware->sys, "online");
	if (cpu_in(ring->source->cpu, &online))
		ring_close(ring);
	else
		mark_offline(ring);
}

static void service_rings(struct capture *capture)
{
	for (unsigned i = 0; i < capture->n_rings; i++)
		if (capture->rings[i].aux)
			ring_service(&capture->rings[i]);
}

static bool is_running_etr(const struct group *group)
{
	return group->strategy == STRATEGY_ETR && group->collector;
}

static void end_gauging(void *context)
{
	struct capture *capture = context;

	for (unsigned i = 0; i < capture->groups->len; i++) {
		struct group *group = group_at(capture, i);

		if (is_running_etr(group))
			etr_gauge_end(&group->gauge, group->sys, group->sink, group->etr_size);
	}
}

static void tick(void *context)
{
	struct capture *capture = context;

	service_rings(capture);
	for (unsigned i = 0; i < capture->n_rings; i++)
		capture->rings[i].recent_restarts = 0;
	for (unsigned i = 0; i < MIN(capture->n_rings, CHECKS_PER_TICK); i++)
		check_ring(capture, &capture->rings[capture->next_check++ % capture->n_rings]);
	tend(capture);
	for (unsigned i = 0; i < capture->groups->len; i++) {
		struct group *group = group_at(capture, i);

		if (!is_running_etr(group))
			continue;
		etr_gauge_begin(&group->gauge, group->sys, group->sink);
		timer_set(&capture->gauge, now_ns() + ETR_GAUGE_INTERVAL_NS);
	}
	timer_set(&capture->tick, now_ns() + TICK_NS);
}

struct capture *capture_new(const char *sys, const struct capture_config *config,
			    struct ring_setup setup, const char *problem)
{
	struct capture *capture = g_new0(struct capture, 1);
	g_autoptr(GError) error = NULL;

	capture->config = *config;
	capture->hardware = hardware_discover(sys, config);
	capture->problem = g_strdup(capture->hardware->problem ?: problem);
	capture->setup = setup;
	capture->setup.pmu_type = capture->hardware->pmu_type;
	capture->setup.kernel = config->kernel;
	capture->groups = g_ptr_array_new_with_free_func(group_free);
	capture->awake_fd = -1;
	if (!problem && (config->mode == MODE_SAMPLED ||
			 (config->mode == MODE_AUTO && capture->hardware->problem))) {
		capture->sampler = sampler_new(sys, config, &setup,
					       config->mode == MODE_AUTO ? capture->problem : NULL);
		return capture;
	}
	if (!capture->problem && (!timer_open(&capture->tick, tick, capture, &error) ||
				  !timer_open(&capture->gauge, end_gauging, capture, &error)))
		capture->problem = g_strdup(error->message);
	plan(capture);
	return capture;
}

/* Before Linux 7.2 a TRBE is not restored after deep idle, and its trace silently ends. */
static void keep_awake(struct capture *capture, bool wanted)
{
	const int32_t no_latency = 0;

	close_fd(&capture->awake_fd);
	if (!wanted || !capture->config.keep_awake || capture->problem)
		return;
	capture->awake_fd = open("/dev/cpu_dma_latency", O_WRONLY | O_CLOEXEC);
	if (capture->awake_fd < 0 || !write_all(capture->awake_fd, &no_latency, sizeof(no_latency)))
		job_post(log_state,
			 g_strdup("cannot keep the CPUs awake with /dev/cpu_dma_latency"));
}

void capture_start(struct capture *capture, bool paused)
{
	if (capture->sampler) {
		sampler_set_paused(capture->sampler, paused);
		return;
	}
	capture->paused = paused;
	if (!capture->problem) {
		watch_start(&capture->tick.watch, capture->setup.thread);
		watch_start(&capture->gauge.watch, capture->setup.thread);
		timer_set(&capture->tick, now_ns() + TICK_NS);
	}
	keep_awake(capture, !capture->paused);
	tend(capture);
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	sampler_free(capture->sampler);
	timer_close(&capture->tick);
	timer_close(&capture->gauge);
	close_fd(&capture->awake_fd);
	g_ptr_array_unref(capture->groups);
	g_free(capture->rings);
	snapshot_memory_free(capture->memory);
	hardware_free(capture->hardware);
	g_free(capture->problem);
	g_free(capture->reported);
	g_free(capture);
}

void capture_set_paused(struct capture *capture, bool paused)
{
	if (capture->sampler) {
		sampler_set_paused(capture->sampler, paused);
		return;
	}
	if (paused == capture->paused) {
		for (unsigned i = 0; i < capture->n_rings; i++)
			capture->rings[i].retry_at = 0;
	} else {
		capture->paused = paused;
		for (unsigned i = 0; i < capture->groups->len; i++)
			group_close(group_at(capture, i));
		keep_awake(capture, !paused);
	}
	tend(capture);
}

void capture_want_handled_stacks(struct capture *capture, bool wanted)
{
	if (capture->sampler)
		sampler_want_handled_stacks(capture->sampler, wanted);
}

void capture_retry(struct capture *capture)
{
	if (capture->sampler)
		sampler_retry(capture->sampler);
}

static struct ring *ring_of_cpu(const struct capture *capture, int cpu)
{
	for (unsigned i = 0; i < capture->n_rings; i++)
		if (capture->rings[i].source->cpu == cpu)
			return &capture->rings[i];
	return NULL;
}

void capture_cpu_changed(struct capture *capture, int cpu, bool online)
{
	if (capture->sampler && !online)
		sampler_cpu_changed(capture->sampler, cpu);
	if (!capture->group_of_cpu[cpu])
		return;
	if (online)
		ring_close(ring_of_cpu(capture, cpu));
	else
		mark_offline(ring_of_cpu(capture, cpu));
	tend(capture);
}

const char *capture_shortage(const struct capture *capture)
{
	if (capture->sampler)
		return sampler_shortage(capture->sampler);
	return capture->lacks_memory ? capture->problem : NULL;
}

bool capture_is_outdated(const struct capture *capture, const struct hardware *found)
{
	if (capture_shortage(capture))
		return true;
	if (capture->sampler)
		return (capture->config.mode == MODE_AUTO && !found->problem) ||
		       sampler_is_outdated(capture->sampler, cpus_in_state(found->sys, "online"));
	for (unsigned i = 0; i < found->sources->len; i++) {
		const struct trace_source *source = hardware_source(found, i);
		const struct ring *ring = ring_of_cpu(capture, source->cpu);

		if (!source->offline && !capture->group_of_cpu[source->cpu] &&
		    (!ring || g_strcmp0(ring->source->problem, source->problem) != 0))
			return true;
	}
	return false;
}

void capture_freeze(struct capture *capture, int cpu)
{
	struct group *first = cpu >= 0 && cpu < CPU_SETSIZE ? capture->group_of_cpu[cpu] : NULL;

	if (first)
		group_disable(first);
	for (unsigned i = 0; i < capture->groups->len; i++)
		if (group_at(capture, i) != first)
			group_disable(group_at(capture, i));
}

static void read_clock(const struct capture *capture, struct snapshot *snapshot)
{
	for (unsigned i = 0; i < capture->n_rings && !snapshot->has_clock; i++)
		if (capture->rings[i].aux && capture->hardware->timestamps_may_be_counter)
			snapshot->has_clock = ring_read_clock(&capture->rings[i], &snapshot->clock);
}

static struct snapshot *collect_trace(struct capture *capture, enum snapshot_place place)
{
	struct snapshot *snapshot = snapshot_new(capture->memory, place);
	g_autofree char *reason = capture_reason(capture);

	read_clock(capture, snapshot);
	for (unsigned i = 0; i < capture->groups->len; i++)
		group_collect(group_at(capture, i), snapshot);
	service_rings(capture);
	tend(capture);
	snapshot->kernel = capture->config.kernel && snapshot->buffers->len;
	if (reason)
		snapshot_add_note(
			snapshot, "%s%s",
			snapshot->buffers->len ? "" : "this session has no trace: ", reason);
	return snapshot;
}

struct snapshot *capture_collect(struct capture *capture, enum snapshot_place place)
{
	return capture->sampler ? sampler_collect(capture->sampler, place)
				: collect_trace(capture, place);
}

struct snapshot_sizes capture_snapshot_sizes(const struct capture *capture)
{
	const struct snapshot_memory *reserve =
		capture->sampler ? sampler_reserve(capture->sampler) : capture->memory;

	return (struct snapshot_sizes){ reserve ? reserve->size : 0,
					MAX(capture->config.memory, LEAST_SPARE_MEMORY) };
}

static void add_ring_status(const struct capture *capture, const struct ring *ring,
			    json_object *row)
{
	const struct group *group = capture->group_of_cpu[ring->source->cpu];
	bool recording = ring->state == RING_RECORDING;

	json_set_int(row, "cpu", ring->source->cpu);
	json_set_text(row, "state",
		      !group		? "unavailable"
		      : capture->paused ? "paused"
					: ring_state_name(ring->state));
	json_set_text(row, "reason", ring_problem(capture, ring));
	json_set_text(row, "sink", group ? group->sink : NULL);
	json_set_text(row, "strategy", group ? strategy_name(group->strategy) : NULL);
	json_set_count(row, "ring_bytes", group && recording ? group->size : 0);
	json_set_count(row, "planned_bytes", group ? group->wanted_size : 0);
	json_set_count(row, "asked_bytes", group ? group->asked_size : 0);
	json_set_count(row, "restarts", ring->restarts);
}

static const char *overall_state(const struct capture *capture)
{
	const struct ring *idle = first_idle_ring(capture);

	if (capture->paused)
		return "paused";
	if (capture->problem)
		return "unavailable";
	return count_recording(capture) ? "recording" : ring_state_name(idle->state);
}

static json_object *trace_status(struct capture *capture)
{
	json_object *status = json_object_new_object(), *cpus;
	const struct group *measured = NULL;
	g_autofree char *reason = NULL;
	int64_t coverage = 0;

	service_rings(capture);
	reason = capture_reason(capture);
	json_set_bool(status, "recording", count_recording(capture));
	json_set_text(status, "state", overall_state(capture));
	json_set_text(status, "reason", reason);
	json_set_text(status, "mode", "trace");
	json_set_bool(status, "kernel", capture->config.kernel);
	json_set_count(status, "snapshot_bytes", capture->memory ? capture->memory->size : 0);
	cpus = json_set_array(status, "cpus");
	for (unsigned i = 0; i < capture->n_rings; i++) {
		const struct ring *ring = &capture->rings[i];
		const struct group *group = capture->group_of_cpu[ring->source->cpu];
		json_object *row = json_append_object(cpus);

		if (group && group != measured)
			coverage = group_coverage(measured = group);
		add_ring_status(capture, ring, row);
		json_set_time(row, "covers_ns", ring->state == RING_RECORDING ? coverage : NO_TIME);
	}
	return status;
}

json_object *capture_status(struct capture *capture)
{
	return capture->sampler ? sampler_status(capture->sampler) : trace_status(capture);
}
