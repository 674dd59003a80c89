/* Shares the memory budget among the sinks. */
#include <string.h>
#include <unistd.h>

#include "daemon/capture/coresight/tracer.h"

#define MAX_RING_SIZE (1024 * MIB)

static struct group *group_for(struct tracer *tracer, const struct trace_source *source)
{
	struct group *group;

	for (unsigned i = 0; source->strategy == STRATEGY_ETR && i < tracer->groups->len; i++)
		if (strcmp(group_at(tracer, i)->sink, source->sink) == 0)
			return group_at(tracer, i);
	group = group_new(tracer->hardware->sys, source);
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
		if (group->strategy == STRATEGY_ETR && !tracer->config.memory_is_set)
			group->asked_size = MIN(group->asked_size, ETR_HARMLESS_SIZE);
		group->next_size = group->wanted_size =
			MIN(group->asked_size,
			    ring_size_within(first->source->sink_limit / MAX(etrs, 1)));
		total += group->wanted_size;
	}
	return total;
}

void tracer_plan(struct tracer *tracer)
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
