#include "daemon/capture/coresight/freeze.h"

#include "common/base/sysfs.h"

static void stop_ring(void *ring)
{
	ring_disable(ring);
}

static void stop_group(void *group)
{
	group_disable(group);
}

static void collect_group(void *group)
{
	group_collect(group);
}

static void start_ring(void *ring)
{
	ring_start(ring);
}

/* Put after @count items the rings that may stop, and whose CPU is in @cpus or, if not @wanted, is
 * not. */
static unsigned list_rings(struct freeze_plan *plan, unsigned count, const cpu_set_t *cpus,
			   bool wanted)
{
	for (unsigned i = 0; i < plan->groups->len; i++) {
		const struct group *group = plan->groups->pdata[i];

		for (unsigned k = 0; k < group->rings->len; k++) {
			struct ring *ring = group->rings->pdata[k];

			if (cpu_in(ring->source->cpu, cpus) == wanted &&
			    group_lets_stop(group, ring))
				plan->items[count++] = ring;
		}
	}
	return count;
}

static unsigned list_etrs(struct freeze_plan *plan)
{
	unsigned count = 0;

	for (unsigned i = 0; i < plan->groups->len; i++)
		if (((struct group *)plan->groups->pdata[i])->strategy == STRATEGY_ETR)
			plan->items[count++] = plan->groups->pdata[i];
	return count;
}

static void stop_cpu(const struct group *group, int cpu)
{
	for (unsigned i = 0; i < group->rings->len; i++) {
		struct ring *ring = group->rings->pdata[i];

		if (ring->source->cpu == cpu && group_lets_stop(group, ring))
			ring_disable(ring);
	}
}

void freeze_stop(struct freeze_plan *plan, int cpu, int pid)
{
	cpu_set_t urgent = { 0 };

	if (cpu >= 0 && cpu < CPU_SETSIZE && plan->group_of_cpu[cpu])
		stop_cpu(plan->group_of_cpu[cpu], cpu);
	if (pid > 0 && plan->groups->len)
		plan->find_cpus(plan->context, pid, &urgent);
	realtime_pool_run(plan->pool, stop_ring, plan->items,
			  list_rings(plan, list_rings(plan, 0, &urgent, true), &urgent, false));
	realtime_pool_run(plan->pool, stop_group, plan->items, list_etrs(plan));
}

/* Those of ETRs whose collector is running again. */
static unsigned list_stopped_rings(struct freeze_plan *plan)
{
	unsigned count = 0;

	for (unsigned i = 0; i < plan->groups->len; i++) {
		const struct group *group = plan->groups->pdata[i];

		for (unsigned k = 0; k < group->rings->len && group->collector &&
				     group->collector->aux.state == RING_RECORDING;
		     k++) {
			struct ring *ring = group->rings->pdata[k];

			if (ring != group->collector && ring->aux.state == RING_RECORDING &&
			    !ring->is_lent)
				plan->items[count++] = ring;
		}
	}
	return count;
}

int64_t freeze_collect(struct freeze_plan *plan, struct trace_part *trace)
{
	int64_t emptied_ns = 0;
	unsigned count = 0;

	for (unsigned i = 0; i < plan->groups->len; i++)
		if (group_prepare_collection(plan->groups->pdata[i], trace))
			plan->items[count++] = plan->groups->pdata[i];
	realtime_pool_run(plan->pool, collect_group, plan->items, count);
	for (unsigned i = 0; i < count; i++)
		emptied_ns = MAX(emptied_ns, ((struct group *)plan->items[i])->emptied_ns);
	realtime_pool_run(plan->pool, start_ring, plan->items, list_stopped_rings(plan));
	return emptied_ns;
}
