/* The PMUs of Arm's Statistical Profiling Extension, and what an event of one asks for. */
#pragma once

#include <sched.h>

#include "common/base/util.h"

#define SPE_LEAST_PERIOD 256

/* They act on what was sampled. With no kind chosen, all kinds are kept. */
struct spe_filters {
	bool branches, loads, stores;
	uint64_t min_latency, events, excluded_events;
};

/* The period that the driver makes of @asked. */
static inline uint64_t spe_real_period(uint64_t asked, uint64_t least)
{
	return MIN(MAX(asked, MAX(least, SPE_LEAST_PERIOD)), UINT32_MAX) & ~UINT64_C(0xff);
}

/* As perf's terms, such as "load_filter=1,min_latency=30"; NULL if there are none. */
char *spe_filters_describe(const struct spe_filters *filters);

/* The directories of the PMUs in the sysfs at @sys. Unlike cores have one each. */
GPtrArray *spe_pmus(const char *sys);
bool spe_is_present(const char *sys);
cpu_set_t spe_pmu_cpus(const char *directory);
