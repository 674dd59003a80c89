#include "daemon/capture/coresight/worker_room.h"

#include "common/base/sysfs.h"

#define CPUS_PER_WORKER_CPU 16
/* Decoding gains nothing from more. */
#define MAX_WORKER_CPUS 8
#define DISPLACED_SHARE 4
#define LOOK_INTERVAL_NS (3 * NS_PER_MS)

typedef void ring_visitor(struct worker_room *room, struct group *group, struct ring *ring);

static void visit_rings(struct worker_room *room, ring_visitor *visit)
{
	for (unsigned i = 0; i < room->groups->len; i++) {
		struct group *group = room->groups->pdata[i];

		for (unsigned k = 0; k < group->rings->len; k++) {
			struct ring *ring = group->rings->pdata[k];

			if (cpu_in(ring->source->cpu, &room->stay.cpus))
				visit(room, group, ring);
		}
	}
	thread_visit(-1);
}

static bool is_lendable(const struct group *group, const struct ring *ring)
{
	return group->strategy == STRATEGY_ETR && ring->aux.state == RING_RECORDING &&
	       group_lets_stop(group, ring) && !ring->pauses.pausers && !ring->is_lent;
}

static void watch_ring(struct worker_room *room, struct group *group, struct ring *ring)
{
	if (!is_lendable(group, ring) || !group->collector)
		return;
	if (etr_watch_is_current(group->etr)) {
		const uint64_t written = etr_bytes_written(group->etr);

		group->written_before_worker = MIN(group->written_before_worker, written);
		if (written - group->written_before_worker >= group->size / DISPLACED_SHARE) {
			ring_set_lent(ring, true);
			return;
		}
		etr_watch_look(group->etr);
	}
	timer_set(&room->timer, now_ns() + LOOK_INTERVAL_NS);
}

static void look(void *room)
{
	visit_rings(room, watch_ring);
}

static void prepare_ring(struct worker_room *room, struct group *group, struct ring *ring)
{
	if (!ring->setup->is_scoped && room->stay.switch_tracepoint &&
	    ring->aux.state == RING_RECORDING)
		ring_skip_worker(ring, &room->stay);
	if (!is_lendable(group, ring) || !room->timer.expired)
		return;
	if (!room->timer.watch.thread)
		watch_start(&room->timer.watch, ring->setup->thread);
	etr_watch_look(group->etr);
	group->written_before_worker = UINT64_MAX;
	timer_set(&room->timer, now_ns() + LOOK_INTERVAL_NS);
}

static void restore_ring(UNUSED struct worker_room *room, UNUSED struct group *group,
			 struct ring *ring)
{
	ring_skip_worker(ring, NULL);
	ring_set_lent(ring, false);
}

/* Those whose trace the worker would be in, and of them the ETRs' collectors. */
static void find_traced(const struct worker_room *room, cpu_set_t *traced, cpu_set_t *collectors)
{
	for (unsigned i = 0; i < room->groups->len; i++) {
		const struct group *group = room->groups->pdata[i];

		for (unsigned k = 0; k < group->rings->len; k++) {
			const struct ring *ring = group->rings->pdata[k];

			if (ring->aux.state != RING_RECORDING ||
			    (ring->setup->is_scoped && !ring->setup->scope.has_daemon))
				continue;
			CPU_SET((size_t)ring->source->cpu, traced);
			if (group->strategy == STRATEGY_ETR && ring == group->collector)
				CPU_SET((size_t)ring->source->cpu, collectors);
		}
	}
}

/* Unless that would leave none. Returns whether it did. */
static bool take_out(cpu_set_t *cpus, const cpu_set_t *unwanted)
{
	cpu_set_t left;

	CPU_XOR(&left, cpus, unwanted);
	CPU_AND(&left, &left, cpus);
	if (CPU_COUNT(&left))
		*cpus = left;
	return CPU_COUNT(&left);
}

void worker_room_enter(struct worker_room *room, struct worker_stay *stay, int avoided)
{
	cpu_set_t *cpus = &stay->cpus;
	const int wanted = CLAMP(CPU_COUNT(cpus) / CPUS_PER_WORKER_CPU, 1, MAX_WORKER_CPUS);
	cpu_set_t traced = { 0 }, collectors = { 0 }, incident = { 0 };

	find_traced(room, &traced, &collectors);
	if (take_out(cpus, &traced))
		return;
	if (avoided >= 0)
		CPU_SET((size_t)avoided, &incident);
	take_out(cpus, &collectors);
	take_out(cpus, &incident);
	for (size_t cpu = 0; CPU_COUNT(cpus) > wanted; cpu++)
		CPU_CLR(cpu, cpus);
	room->stay = *stay;
	visit_rings(room, prepare_ring);
}

void worker_room_leave(struct worker_room *room)
{
	visit_rings(room, restore_ring);
	CPU_ZERO(&room->stay.cpus);
}

void worker_room_init(struct worker_room *room, GPtrArray *groups)
{
	*room = (struct worker_room){ .groups = groups };
	if (groups->len)
		timer_open(&room->timer, look, room, NULL);
}

void worker_room_clear(struct worker_room *room)
{
	timer_close(&room->timer);
}
