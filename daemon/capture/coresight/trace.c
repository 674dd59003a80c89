#include "daemon/capture/coresight/trace.h"

#include "common/base/sysfs.h"
#include "daemon/capture/coresight/trace_ids.h"
#include "daemon/capture/coresight/tracer.h"

/* Each check interrupts a CPU, and a freeze waits for it. */
#define CHECKS_PER_TICK 4
/* The rule's own event comes a moment after the pause. */
#define PAUSE_GRACE_NS (5 * NS_PER_MS)
#define SIZING_INTERVAL_NS (2 * NS_PER_MS)

static bool is_settling(const struct capture_source *source)
{
	const struct tracer *tracer = (const struct tracer *)source;

	for (unsigned i = 0; i < tracer->groups->len; i++)
		if (group_is_sizing(group_at(tracer, i)))
			return true;
	return false;
}

static void tend(void *context)
{
	struct tracer *tracer = context;

	for (unsigned i = 0;
	     i < tracer->groups->len && !tracer->paused && !tracer->setup.scope.absence; i++) {
		group_tend(group_at(tracer, i));
		trace_ids_blame(tracer->groups, group_at(tracer, i));
	}
	thread_visit(-1);
	if (is_settling(&tracer->source))
		timer_set(&tracer->sizing, now_ns() + SIZING_INTERVAL_NS);
	else
		tracer_report(tracer);
}

static void mark_offline(struct ring *ring)
{
	/* A TRBE's trace went with its CPU; an ETR still has it. */
	if (ring->source->strategy != STRATEGY_ETR) {
		ring_close(ring);
	} else if (ring->aux.state == RING_RECORDING) {
		ring_disable(ring);
		ring_settle(ring, RAW_LOSS_NONE);
	}
	ring->aux.state = RING_OFFLINE;
}

/* Hotplug notices can be lost, and a CPU that went away took its event with it. */
static void check_ring(struct tracer *tracer, struct ring *ring, const cpu_set_t *online)
{
	const bool is_alive = ring->aux.state == RING_RECORDING && ring_is_alive(ring);

	if (is_alive)
		ring->aux.failures = 0;
	/* Under a scope an event that has lost its CPU looks like an idle one. */
	if (is_alive ? !tracer->setup.is_scoped
		     : ring->aux.state != RING_RECORDING && ring->aux.state != RING_OFFLINE)
		return;
	if (!cpu_in(ring->source->cpu, online))
		mark_offline(ring);
	else if (!is_alive)
		ring_close(ring);
}

static void service_rings(struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->n_rings; i++)
		if (tracer->rings[i].aux.bytes)
			ring_service(&tracer->rings[i]);
}

static void restart_soon(void *context)
{
	timer_set(&((struct tracer *)context)->restart, now_ns());
}

/* A restart takes as long as many rings take to fill. So there is one at a time, and triggers and
 * the rings that still run are served between them.
 */
static void restart_next(void *context)
{
	struct tracer *tracer = context;

	for (unsigned i = 0; i < tracer->n_rings; i++) {
		struct ring *ring = &tracer->rings[tracer->next_restart++ % tracer->n_rings];

		if (ring_needs_restart(ring)) {
			ring_restart(ring);
			restart_soon(tracer);
			return;
		}
	}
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

	for (unsigned i = 0; i < tracer->groups->len; i++)
		if (is_running_etr(group_at(tracer, i)))
			etr_watch_gauge(group_at(tracer, i)->etr);
}

static void begin_gauging(struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->groups->len; i++) {
		if (!is_running_etr(group_at(tracer, i)))
			continue;
		etr_watch_look(group_at(tracer, i)->etr);
		timer_set(&tracer->gauge, now_ns() + ETR_GAUGE_INTERVAL_NS);
	}
}

static void tick(struct capture_source *source, const struct host_state *host)
{
	struct tracer *tracer = (struct tracer *)source;

	if (tracer->problem)
		return;
	service_rings(tracer);
	for (unsigned i = 0; i < tracer->n_rings; i++)
		tracer->rings[i].recent_restarts = 0;
	for (unsigned i = 0; i < MIN(tracer->n_rings, CHECKS_PER_TICK); i++)
		check_ring(tracer, &tracer->rings[tracer->next_check++ % tracer->n_rings],
			   &host->online);
	if (!tracer->in_grace)
		tend_pauses(tracer);
	tend(tracer);
	begin_gauging(tracer);
}

static void start(struct capture_source *source, bool paused)
{
	struct tracer *tracer = (struct tracer *)source;

	tracer->paused = paused;
	if (!tracer->problem) {
		watch_start(&tracer->sizing.watch, tracer->setup.thread);
		watch_start(&tracer->restart.watch, tracer->setup.thread);
		watch_start(&tracer->gauge.watch, tracer->setup.thread);
		watch_start(&tracer->grace.watch, tracer->setup.thread);
		wakefulness_set(&tracer->wakefulness, !paused);
	}
	tend(tracer);
}

static void tracer_free(struct capture_source *source)
{
	struct tracer *tracer = (struct tracer *)source;

	timer_close(&tracer->sizing);
	timer_close(&tracer->restart);
	timer_close(&tracer->gauge);
	timer_close(&tracer->grace);
	worker_room_clear(&tracer->worker_room);
	g_ptr_array_unref(tracer->groups);
	wakefulness_clear(&tracer->wakefulness);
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
			tracer->rings[i].aux.retry_at = 0;
	} else {
		tracer->paused = paused;
		for (unsigned i = 0; i < tracer->groups->len; i++)
			group_close(group_at(tracer, i));
		wakefulness_set(&tracer->wakefulness, !paused && !tracer->problem);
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
		if (tracer->rings[i].aux.bytes && tracer->hardware->timestamps_may_be_counter)
			snapshot->has_clock =
				aux_ring_read_clock(&tracer->rings[i].aux, &snapshot->clock);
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
	tracer_add_notes(tracer, snapshot);
}

static size_t part_size(const struct capture_source *source)
{
	const struct tracer *tracer = (const struct tracer *)source;

	return tracer->memory ? tracer->memory->size : 0;
}

static void trace_status(struct capture_source *source, struct sheet status)
{
	struct tracer *tracer = (struct tracer *)source;

	service_rings(tracer);
	if (is_settling(source))
		tend(tracer);
	tracer_status(tracer, status);
}

static const struct source_operations operations = {
	.start = start,
	.free = tracer_free,
	.is_settling = is_settling,
	.set_paused = set_paused,
	.retry = tick,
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
	wakefulness_init(&tracer->wakefulness, tracer->hardware, setup->config.keep_awake);
	if (tracer->wakefulness.problem && tracer->hardware->idle_loses_trbe)
		tracer->hardware->problem = g_steal_pointer(&tracer->wakefulness.problem);
	tracer->problem = g_strdup(tracer->hardware->problem ?: setup->problem);
	tracer->setup =
		(struct ring_setup){ .thread = setup->thread,
				     .pmu_type = tracer->hardware->pmu_type,
				     .kernel = setup->config.kernel,
				     .guests = setup->config.guests,
				     .reports_trace_ids = tracer->hardware->reports_trace_ids,
				     .is_scoped = setup->scope,
				     .scope.fd = -1,
				     .pause_plans = setup->pause_plans,
				     .paused = begin_grace,
				     .halted = restart_soon,
				     .context = tracer,
				     .now = setup->now,
				     .clock = setup->clock };
	if (setup->scope)
		take_scope(tracer, setup->scope);
	tracer->groups = g_ptr_array_new_with_free_func((GDestroyNotify)group_free);
	tracer->freeze = (struct freeze_plan){ setup->pool, setup->find_cpus, setup->clock,
					       .groups = tracer->groups,
					       .group_of_cpu = tracer->group_of_cpu };
	if (!tracer->problem && (!timer_open(&tracer->sizing, tend, tracer, &error) ||
				 !timer_open(&tracer->restart, restart_next, tracer, &error) ||
				 !timer_open(&tracer->grace, end_grace, tracer, &error) ||
				 !timer_open(&tracer->gauge, end_gauging, tracer, &error)))
		tracer->problem = g_strdup(error->message);
	tracer_plan(tracer);
	tracer->last_event_cpu = -1;
	worker_room_init(&tracer->worker_room, tracer->groups);
	return &tracer->source;
}

const char *trace_source_hardware_problem(const struct capture_source *source)
{
	return ((const struct tracer *)source)->hardware->problem;
}
