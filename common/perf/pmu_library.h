/* What libpfm4 knows. Its header has a perf_event.h of its own, so it is kept apart. */
#pragma once

#include "common/perf/pmu_catalog.h"

/* Describe the events that sysfs gave, and add the kernel's generic ones and this CPU model's. */
void pmu_library_add_events(struct pmu_catalog *catalog);
