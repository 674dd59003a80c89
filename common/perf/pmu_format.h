/* Where a term of a PMU goes in perf_event_attr, as a file in its sysfs folder `format` says. */
#pragma once

#include "common/base/util.h"

#define PMU_CONFIG_WORDS 3

struct pmu_format {
	unsigned word; /* config, config1 or config2 */
	uint64_t bits; /* 0 if there is no such term */
};

/* @text is like "config:28" or "config2:0-7,32-35", or NULL. */
struct pmu_format pmu_format_parse(const char *text);

static inline unsigned pmu_format_width(struct pmu_format format)
{
	return (unsigned)__builtin_popcountll(format.bits);
}

/* Fill the term's bits from the lowest up. Returns false if there are none, or too few. */
bool pmu_format_set(struct pmu_format format, uint64_t config[PMU_CONFIG_WORDS], uint64_t value);
