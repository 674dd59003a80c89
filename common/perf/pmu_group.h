/* Events that count together, on one kind of core. */
#pragma once

#include "common/perf/pmu_catalog.h"

struct pmu_reading {
	uint64_t count, enabled_ns, running_ns;
};

/* What was added since @earlier. Right also if a value has wrapped. */
static inline struct pmu_reading pmu_reading_since(struct pmu_reading now,
						   struct pmu_reading earlier)
{
	return (struct pmu_reading){ now.count - earlier.count, now.enabled_ns - earlier.enabled_ns,
				     now.running_ns - earlier.running_ns };
}

/* Either a CPU, or a process with its children from its next exec on; the other is -1. */
struct pmu_target {
	int pid, cpu;
	bool user_only;
};

struct pmu_group;

/* Start counting those of @events that the cores of @kind have. The error's code is errno. */
struct pmu_group *pmu_group_open(const GPtrArray *events, unsigned kind, struct pmu_target target,
				 GError **error);
void pmu_group_free(struct pmu_group *group);
DEFINE_AUTO(pmu_group)

/* A reading for each of its events, which is all zeros for one that is not counted. Returns false
 * if the kernel has broken the group up, as it does on a CPU that goes offline.
 */
bool pmu_group_read(const struct pmu_group *group, struct pmu_reading *readings);

/* How many of @events, from the first on, every PMU can hold. All, if the kernel will not tell. */
unsigned pmu_group_room(const struct pmu_catalog *catalog, const GPtrArray *events);

/* False if the kernel says that it has no such event. */
bool pmu_code_is_known(const struct pmu_code *code);
/* Is the kernel's part closed to this user? */
bool pmu_is_user_only(void);
