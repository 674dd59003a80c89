/* The events that this machine's CPUs can count, from sysfs and libpfm4. Needs no privilege. */
#pragma once

#include <sched.h>

#include "common/base/util.h"

#define PMU_MAX_KINDS 4

/* A kind of core. A machine without a PMU has one, which has no name. */
struct pmu_kind {
	char *name;
	uint32_t type;
	cpu_set_t cpus;
};

/* For perf_event_attr. */
struct pmu_code {
	bool is_countable;
	uint32_t type;
	uint64_t config[3];
};

struct pmu_event {
	char *name, *description; /* the second may be NULL */
	bool is_software;
	struct pmu_code codes[PMU_MAX_KINDS]; /* by kind of core */
};

struct pmu_catalog {
	struct pmu_kind kinds[PMU_MAX_KINDS];
	unsigned n_kinds;
	GPtrArray *events; /* also those that are known but cannot be counted here */
	GHashTable *by_name;
};

/* One thread at a time. */
struct pmu_catalog *pmu_catalog_load(void);
void pmu_catalog_free(struct pmu_catalog *catalog);
DEFINE_AUTO(pmu_catalog)

/* Letter case is ignored, and '-' is '_'. A raw code such as "r11" is added. NULL if unknown. */
struct pmu_event *pmu_catalog_find(struct pmu_catalog *catalog, const char *name);
/* A new event that has no code yet. */
struct pmu_event *pmu_catalog_add(struct pmu_catalog *catalog, const char *name);

/* @pattern is a name with * and ?, or else any part of one. */
bool pmu_event_matches(const struct pmu_event *event, const char *pattern);
/* The code for the first kind of core that can count it, or NULL. */
const struct pmu_code *pmu_event_code(const struct pmu_event *event);
/* "0x11", or "software:0x2" for one of the kernel's own numbers. */
char *pmu_code_describe(const struct pmu_code *code);
