#include "daemon/capture/coresight/trace.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "daemon/capture/coresight/freeze.h"
#include "daemon/capture/coresight/worker_room.h"
#include "daemon/runtime/log.h"

#define TICK_NS (2 * NS_PER_S)
/* Each check interrupts a CPU, and a freeze waits for it. */
#define CHECKS_PER_TICK 4
/* The rule's own event comes a moment after the pause. */
#define PAUSE_GRACE_NS (5 * NS_PER_MS)
#define MAX_RING_SIZE (1024 * MIB)

struct tracer {
	struct capture_source source;
	struct capture_config config;
	struct hardware *hardware;
	struct ring_setup setup;
	uint64_t budget;
	char *problem;	    /* why nothing can be traced */
	struct ring *rings; /* one for each source, traceable or not */
	unsigned n_rings, next_check;
	GPtrArray *groups;
	struct freeze_plan freeze;
	char *scope_path; /* of the cgroup whose trace the rings hold */
	struct group *group_of_cpu[CPU_SETSIZE];
	struct snapshot_memory *memory;
	struct timer tick, gauge, grace;
	bool in_grace;
	struct worker_room worker_room;
	int last_event_cpu;
	int awake_fd;
	bool paused, lacks_memory;
	char *reported; /* the last state that was logged */
};

static struct group *group_at(const struct tracer *tracer, unsigned index)
{
	return tracer->groups->pdata[index];
}

static void group_free(void *data)
{
	struct group *group = data;

	group_close(group);
	g_ptr_array_unref(group->rings);
	g_free(group);
}

static struct group *group_for(struct tracer *tracer, const struct trace_source *source)
{
	struct group *group;

	for (unsigned i = 0; source->strategy == STRATEGY_ETR && i < tracer->groups->len; i++)
		if (strcmp(group_at(tracer, i)->sink, source->sink) == 0)
			return group_at(tracer, i);
	group = g_new0(struct group, 1);
	group->sys = tracer->hardware->sys;
	group->sink = source->sink;
	group->strategy = source->strategy;
	group->rings = g_ptr_array_new();
	g_ptr_array_add(tracer->groups, group);
	return group;
}

static size_t ring_size_within(uint64_t bytes)
{
	return (size_t)1 << (g_bit_storage(CLAMP(bytes, group_min_size(), MAX_RING_SIZE)) - 1);
}

/* A ring and its copy in the snapshot. An ETR also has the driver's buffer, and under a scope a
 * ring for each CPU. */
static unsigned count_copies(const struct tracer *tracer, const struct group *group)
{
	if (group->strategy != STRATEGY_ETR)
		return 2;
	return 2 + (tracer->setup.is_scoped ? group->rings->len : 1);
}

/* Every CPU has an equal share of the budget, and a ring is a power of two. Returns their sum. */
static size_t size_rings(struct tracer *tracer, unsigned cpus)
{
	size_t total = 0, etrs = 0;

	tracer->budget = trace_budget(&tracer->config, cpus,
				      (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size());
	for (unsigned i = 0; i < tracer->groups->len; i++)
		etrs += group_at(tracer, i)->strategy == STRATEGY_ETR;
	for (unsigned i = 0; i < tracer->groups->len; i++) {
		struct group *group = group_at(tracer, i);
		const struct ring *first = group->rings->pdata[0];
		uint64_t share = tracer->budget * group->rings->len / cpus;

		group->asked_size = ring_size_within(share / count_copies(tracer, group));
		group->wanted_size =
			MIN(group->asked_size,
			    ring_size_within(first->source->sink_limit / MAX(etrs, 1)));
		total += group->wanted_size;
	}
	return total;
}

static void plan(struct tracer *tracer)
{
	g_autoptr(GError) error = NULL;
	unsigned traceable = 0;

	tracer->n_rings = tracer->hardware->sources->len;
	tracer->rings = g_new(struct ring, tracer->n_rings);
	for (unsigned i = 0; i < tracer->n_rings; i++) {
		const struct trace_source *source = hardware_source(tracer->hardware, i);

		ring_init(&tracer->rings[i], &tracer->setup, source);
		if (source->problem || tracer->problem)
			continue;
		tracer->group_of_cpu[source->cpu] = group_for(tracer, source);
		g_ptr_array_add(tracer->group_of_cpu[source->cpu]->rings, &tracer->rings[i]);
		traceable++;
	}
	if (!traceable)
		return;
	realtime_pool_prepare(tracer->freeze.pool, traceable);
	tracer->memory = snapshot_memory_new(size_rings(tracer, traceable), &error);
	if (tracer->memory)
		return;
	tracer->lacks_memory = true;
	tracer->problem = g_strdup(error->message);
	g_ptr_array_set_size(tracer->groups, 0);
	memset(tracer->group_of_cpu, 0, sizeof(tracer->group_of_cpu));
}

static const char *ring_problem(const struct tracer *tracer, const struct ring *ring)
{
	if (ring->state == RING_RECORDING)
		return NULL;
	if (ring->state == RING_OFFLINE)
		return "the CPU is offline";
	if (tracer->paused)
		return "paused";
	return ring->source->problem ?: tracer->problem ?: tracer->setup.scope.absence ?: ring->problem ?: "not started";
}

static unsigned count_recording(const struct tracer *tracer)
{
	unsigned count = 0;

	for (unsigned i = 0; i < tracer->n_rings; i++)
		count += tracer->rings[i].state == RING_RECORDING;
	return count;
}

/* Of the CPUs that do not record, the first that could. Else NULL. */
static const struct ring *first_idle_ring(const struct tracer *tracer)
{
	const struct ring *found = NULL;

	for (unsigned i = tracer->n_rings; i-- > 0;) {
		const struct ring *ring = &tracer->rings[i];

		if (ring->state != RING_RECORDING && (!found || ring->problem || !found->problem))
			found = ring;
	}
	return found;
}

/* Why some or all CPUs do not record, or NULL if all do. */
static char *tracer_reason(const struct tracer *tracer)
{
	const struct ring *ring = first_idle_ring(tracer);

	if (tracer->problem || !ring)
		return g_strdup(tracer->problem);
	if (!count_recording(tracer))
		return g_strdup(ring_problem(tracer, ring));
	return g_strdup_printf("%u of %u CPUs are not traced; CPU %d: %s",
			       tracer->n_rings - count_recording(tracer), tracer->n_rings,
			       ring->source->cpu, ring_problem(tracer, ring));
}

static bool is_waiting(const struct tracer *tracer)
{
	return tracer->setup.scope.absence && !tracer->problem && !count_recording(tracer);
}

static void report(struct tracer *tracer)
{
	g_autofree char *reason = tracer_reason(tracer), *text = NULL;

	if (tracer->paused)
		text = g_strdup("tracing is paused");
	else if (reason && is_waiting(tracer))
		text = g_strconcat("tracing nothing yet: ", reason, NULL);
	else if (reason)
		text = g_strconcat(count_recording(tracer) ? "" : "not tracing: ", reason, NULL);
	else
		text = g_strdup_printf("tracing %u CPUs (%s)", tracer->n_rings,
				       strategy_name(group_at(tracer, 0)->strategy));
	if (g_strcmp0(text, tracer->reported) == 0)
		return;
	capture_log(g_str_has_prefix(text, "tracing") ? LOG_INFO : LOG_WARNING, g_strdup(text));
	g_free(tracer->reported);
	tracer->reported = g_steal_pointer(&text);
}

static void tend(struct tracer *tracer)
{
	for (unsigned i = 0;
	     i < tracer->groups->len && !tracer->paused && !tracer->setup.scope.absence; i++)
		group_tend(group_at(tracer, i));
	thread_visit(-1);
	report(tracer);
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
static void check_ring(struct tracer *tracer, struct ring *ring)
{
	const bool is_alive = ring->state == RING_RECORDING && ring_is_alive(ring);
	cpu_set_t online;

	if (is_alive)
		ring->failures = 0;
	/* Under a scope an event that has lost its CPU looks like an idle one. */
	if (is_alive ? !tracer->setup.is_scoped
		     : ring->state != RING_RECORDING && ring->state != RING_OFFLINE)
		return;
	online = cpus_in_state(tracer->hardware->sys, "online");
	if (!cpu_in(ring->source->cpu, &online))
		mark_offline(ring);
	else if (!is_alive)
		ring_close(ring);
}

static void service_rings(struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->n_rings; i++)
		if (tracer->rings[i].aux)
			ring_service(&tracer->rings[i]);
}

static void tend_pauses(struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->n_rings; i++)
		ring_tend_pauses(&tracer->rings[i]);
	thread_visit(-1);
}

static void begin_grace(void *context)
{
	struct tracer *tracer = context;

	if (!tracer->in_grace)
		timer_set(&tracer->grace, now_ns() + PAUSE_GRACE_NS);
	tracer->in_grace = true;
}

static void end_grace(void *context)
{
	((struct tracer *)context)->in_grace = false;
	tend_pauses(context);
}

static void pause_plans_changed(struct capture_source *source)
{
	struct tracer *tracer = (struct tracer *)source;

	for (unsigned i = 0; i < tracer->n_rings; i++)
		ring_follow_plans(&tracer->rings[i]);
	thread_visit(-1);
}

static void host_worker(struct capture_source *source, struct worker_stay *stay)
{
	struct tracer *tracer = (struct tracer *)source;

	if (stay)
		worker_room_enter(&tracer->worker_room, stay, tracer->last_event_cpu);
	else
		worker_room_leave(&tracer->worker_room);
}

static bool is_running_etr(const struct group *group)
{
	return group->strategy == STRATEGY_ETR && group->collector;
}

static void end_gauging(void *context)
{
	struct tracer *tracer = context;

	for (unsigned i = 0; i < tracer->groups->len; i++) {
		struct group *group = group_at(tracer, i);

		if (is_running_etr(group))
			etr_gauge_end(&group->gauge, group->sys, group->sink, group->etr_size);
	}
}

static void tick(void *context)
{
	struct tracer *tracer = context;

	service_rings(tracer);
	for (unsigned i = 0; i < tracer->n_rings; i++)
		tracer->rings[i].recent_restarts = 0;
	for (unsigned i = 0; i < MIN(tracer->n_rings, CHECKS_PER_TICK); i++)
		check_ring(tracer, &tracer->rings[tracer->next_check++ % tracer->n_rings]);
	if (!tracer->in_grace)
		tend_pauses(tracer);
	tend(tracer);
	for (unsigned i = 0; i < tracer->groups->len; i++) {
		struct group *group = group_at(tracer, i);

		if (!is_running_etr(group))
			continue;
		etr_gauge_begin(&group->gauge, group->sys, group->sink);
		timer_set(&tracer->gauge, now_ns() + ETR_GAUGE_INTERVAL_NS);
	}
	timer_set(&tracer->tick, now_ns() + TICK_NS);
}

/* Before Linux 7.2 a TRBE is not restored after deep idle, and its trace silently ends. */
static void keep_awake(struct tracer *tracer, bool wanted)
{
	const int32_t no_latency = 0;

	close_fd(&tracer->awake_fd);
	if (!wanted || !tracer->config.keep_awake || tracer->problem)
		return;
	tracer->awake_fd = open("/dev/cpu_dma_latency", O_WRONLY | O_CLOEXEC);
	if (tracer->awake_fd < 0 || !write_all(tracer->awake_fd, &no_latency, sizeof(no_latency)))
		capture_log(LOG_WARNING,
			    g_strdup("cannot keep the CPUs awake with /dev/cpu_dma_latency"));
}

static void start(struct capture_source *source, bool paused)
{
	struct tracer *tracer = (struct tracer *)source;

	tracer->paused = paused;
	if (!tracer->problem) {
		watch_start(&tracer->tick.watch, tracer->setup.thread);
		watch_start(&tracer->gauge.watch, tracer->setup.thread);
		watch_start(&tracer->grace.watch, tracer->setup.thread);
		timer_set(&tracer->tick, now_ns() + TICK_NS);
	}
	keep_awake(tracer, !tracer->paused);
	tend(tracer);
}

static void tracer_free(struct capture_source *source)
{
	struct tracer *tracer = (struct tracer *)source;

	timer_close(&tracer->tick);
	timer_close(&tracer->gauge);
	timer_close(&tracer->grace);
	worker_room_clear(&tracer->worker_room);
	close_fd(&tracer->awake_fd);
	g_ptr_array_unref(tracer->groups);
	g_free(tracer->rings);
	snapshot_memory_free(tracer->memory);
	hardware_free(tracer->hardware);
	scope_place_clear(&tracer->setup.scope);
	g_free(tracer->scope_path);
	g_free(tracer->problem);
	g_free(tracer->reported);
	g_free(tracer);
}

static void set_paused(struct capture_source *source, bool paused)
{
	struct tracer *tracer = (struct tracer *)source;

	if (paused == tracer->paused) {
		for (unsigned i = 0; i < tracer->n_rings; i++)
			tracer->rings[i].retry_at = 0;
	} else {
		tracer->paused = paused;
		for (unsigned i = 0; i < tracer->groups->len; i++)
			group_close(group_at(tracer, i));
		keep_awake(tracer, !paused);
	}
	tend(tracer);
}

static struct ring *ring_of_cpu(const struct tracer *tracer, int cpu)
{
	for (unsigned i = 0; i < tracer->n_rings; i++)
		if (tracer->rings[i].source->cpu == cpu)
			return &tracer->rings[i];
	return NULL;
}

static void cpu_changed(struct capture_source *source, int cpu, bool online)
{
	struct tracer *tracer = (struct tracer *)source;

	if (!tracer->group_of_cpu[cpu])
		return;
	if (online)
		ring_close(ring_of_cpu(tracer, cpu));
	else
		mark_offline(ring_of_cpu(tracer, cpu));
	tend(tracer);
}

static void take_scope(struct tracer *tracer, const struct scope_place *place)
{
	scope_place_clear(&tracer->setup.scope);
	tracer->setup.scope = scope_place_copy(place);
	if (!place->path)
		return;
	g_free(tracer->scope_path);
	tracer->scope_path = g_strdup(place->path);
}

/* An event belongs to its cgroup for good. The trace of one that has gone stays until there is
 * another. */
static void scope_changed(struct capture_source *source, const struct scope_place *place)
{
	struct tracer *tracer = (struct tracer *)source;

	take_scope(tracer, place);
	for (unsigned i = 0; i < tracer->groups->len && place->path; i++)
		group_close(group_at(tracer, i));
	tend(tracer);
}

static const char *shortage(const struct capture_source *source)
{
	const struct tracer *tracer = (const struct tracer *)source;

	return tracer->lacks_memory ? tracer->problem : NULL;
}

static bool is_outdated(const struct capture_source *self, const struct hardware *found)
{
	const struct tracer *tracer = (const struct tracer *)self;

	for (unsigned i = 0; i < found->sources->len; i++) {
		const struct trace_source *source = hardware_source(found, i);
		const struct ring *ring = ring_of_cpu(tracer, source->cpu);

		if (!source->offline && !tracer->group_of_cpu[source->cpu] &&
		    (!ring || g_strcmp0(ring->source->problem, source->problem) != 0))
			return true;
	}
	return false;
}

static void freeze(struct capture_source *source, int cpu, int pid)
{
	struct tracer *tracer = (struct tracer *)source;

	freeze_stop(&tracer->freeze, cpu, pid);
	tracer->last_event_cpu = cpu;
}

static void read_clock(const struct tracer *tracer, struct snapshot *snapshot)
{
	for (unsigned i = 0; i < tracer->n_rings && !snapshot->has_clock; i++)
		if (tracer->rings[i].aux && tracer->hardware->timestamps_may_be_counter)
			snapshot->has_clock = ring_read_clock(&tracer->rings[i], &snapshot->clock);
}

static void collect(struct capture_source *source, struct snapshot *snapshot)
{
	struct tracer *tracer = (struct tracer *)source;
	struct trace_part *trace = trace_part_new(snapshot, tracer->memory);
	g_autofree char *reason = tracer_reason(tracer);
	int64_t emptied_ns;

	read_clock(tracer, snapshot);
	/* An ETR is then empty, so only this snapshot has what led up to an event meanwhile. */
	emptied_ns = freeze_collect(&tracer->freeze, trace);
	snapshot->best_until_ns = MAX(snapshot->best_until_ns, emptied_ns);
	service_rings(tracer);
	tend(tracer);
	if (trace->buffers->len) {
		trace->part.session_source = TRACE_SOURCE;
		trace->scope = g_strdup(tracer->scope_path);
		trace->has_kernel = tracer->config.kernel;
		trace->part.kernel = tracer->config.kernel ? NEEDS_KERNEL_TEXT : NEEDS_NO_KERNEL;
	}
	if (reason)
		snapshot_add_note(snapshot, "%s%s",
				  trace->buffers->len ? "" : "this session has no trace: ", reason);
}

static size_t part_size(const struct capture_source *source)
{
	const struct tracer *tracer = (const struct tracer *)source;

	return tracer->memory ? tracer->memory->size : 0;
}

static void add_ring_status(const struct tracer *tracer, const struct ring *ring, struct sheet row)
{
	const struct group *group = tracer->group_of_cpu[ring->source->cpu];
	bool recording = ring->state == RING_RECORDING;

	sheet_set_int(row, "cpu", ring->source->cpu);
	sheet_set_text(row, "state",
		       !group		    ? "unavailable"
		       : tracer->paused	    ? "paused"
		       : is_waiting(tracer) ? "waiting"
					    : ring_state_name(ring->state));
	sheet_set_text(row, "reason",
		       ring->is_lent ? "off while the decoder runs on this CPU"
				     : ring_problem(tracer, ring));
	sheet_set_text(row, "sink", group ? group->sink : NULL);
	sheet_set_text(row, "strategy", group ? strategy_name(group->strategy) : NULL);
	sheet_set_text(row, "timestamps",
		       group ? timestamp_rate_names[ring->source->timestamps] : NULL);
	sheet_set_count(row, "ring_bytes", group && recording ? group->size : 0);
	sheet_set_count(row, "planned_bytes", group ? group->wanted_size : 0);
	sheet_set_count(row, "asked_bytes", group ? group->asked_size : 0);
	sheet_set_count(row, "restarts", ring->restarts);
	sheet_set_bool(row, "can_pause", ring->pauses.pausers);
	sheet_set_count(row, "pauses", ring->pauses.count);
}

static const char *overall_state(const struct tracer *tracer)
{
	const struct ring *idle = first_idle_ring(tracer);

	if (tracer->paused)
		return "paused";
	if (tracer->problem)
		return "unavailable";
	if (is_waiting(tracer))
		return "waiting";
	return count_recording(tracer) ? "recording" : ring_state_name(idle->state);
}

static void trace_status(struct capture_source *source, struct sheet status)
{
	struct tracer *tracer = (struct tracer *)source;
	struct sheet cpus;
	const struct group *measured = NULL;
	g_autofree char *reason = NULL;
	struct reach reach = { 0 };
	int64_t shortest_ns = TIME_MAX;

	service_rings(tracer);
	reason = tracer_reason(tracer);
	sheet_set_bool(status, "recording", count_recording(tracer));
	sheet_set_text(status, "state", overall_state(tracer));
	sheet_set_text(status, "reason", reason);
	sheet_set_text(status, "mode", TRACE_SOURCE);
	sheet_set_bool(status, "kernel", tracer->config.kernel);
	sheet_set_text(status, "scope", tracer->setup.is_scoped ? tracer->config.scope.name : NULL);
	sheet_set_text(status, "scope_cgroup", tracer->setup.scope.path);
	sheet_set_count(status, "memory_bytes", tracer->budget);
	sheet_set_count(status, "snapshot_bytes", part_size(source));
	cpus = sheet_set_array(status, "cpus");
	for (unsigned i = 0; i < tracer->n_rings; i++) {
		const struct ring *ring = &tracer->rings[i];
		const struct group *group = tracer->group_of_cpu[ring->source->cpu];
		struct sheet row = sheet_append_object(cpus);

		if (group && group != measured)
			reach = group_reach(measured = group);
		add_ring_status(tracer, ring, row);
		sheet_set_time(row, "covers_ns",
			       ring->state == RING_RECORDING ? reach.ns : NO_TIME);
		if (ring->state == RING_RECORDING && reach.is_full)
			shortest_ns = MIN(shortest_ns, reach.ns);
	}
	sheet_set_time(status, "reach_ns", shortest_ns == TIME_MAX ? NO_TIME : shortest_ns);
}

/* Its rings keep their own time for trying again. */
static const struct source_operations operations = {
	.start = start,
	.free = tracer_free,
	.set_paused = set_paused,
	.cpu_changed = cpu_changed,
	.scope_changed = scope_changed,
	.pause_plans_changed = pause_plans_changed,
	.host_worker = host_worker,
	.is_outdated = is_outdated,
	.shortage = shortage,
	.freeze = freeze,
	.collect = collect,
	.part_size = part_size,
	.status = trace_status,
};

struct capture_source *trace_source_new(const struct capture_setup *setup)
{
	struct tracer *tracer = g_new0(struct tracer, 1);
	g_autoptr(GError) error = NULL;

	tracer->source.operations = &operations;
	tracer->config = setup->config;
	tracer->hardware = hardware_discover(setup->sys, &setup->config);
	tracer->problem = g_strdup(tracer->hardware->problem ?: setup->problem);
	tracer->setup = (struct ring_setup){ .thread = setup->thread,
					     .pmu_type = tracer->hardware->pmu_type,
					     .kernel = setup->config.kernel,
					     .is_scoped = setup->scope,
					     .scope.fd = -1,
					     .pause_plans = setup->pause_plans,
					     .paused = begin_grace,
					     .context = tracer,
					     .now = setup->now,
					     .clock = setup->clock };
	if (setup->scope)
		take_scope(tracer, setup->scope);
	tracer->groups = g_ptr_array_new_with_free_func(group_free);
	tracer->freeze = (struct freeze_plan){ setup->pool, setup->find_cpus, setup->clock,
					       .groups = tracer->groups,
					       .group_of_cpu = tracer->group_of_cpu };
	tracer->awake_fd = -1;
	if (!tracer->problem && (!timer_open(&tracer->tick, tick, tracer, &error) ||
				 !timer_open(&tracer->grace, end_grace, tracer, &error) ||
				 !timer_open(&tracer->gauge, end_gauging, tracer, &error)))
		tracer->problem = g_strdup(error->message);
	plan(tracer);
	tracer->last_event_cpu = -1;
	worker_room_init(&tracer->worker_room, tracer->groups);
	return &tracer->source;
}

const char *trace_source_hardware_problem(const struct capture_source *source)
{
	return ((const struct tracer *)source)->hardware->problem;
}
