/* What trace hardware this machine has, by sysfs, and how to ask perf for it. */
#pragma once

#include "common/store/raw.h"
#include "daemon/config/config.h"

enum strategy {
	STRATEGY_TRBE,		/* a ring for each CPU, in overwrite mode */
	STRATEGY_TRBE_WRITABLE, /* the same where that mode is broken: we drop the oldest bytes */
	STRATEGY_ETR, /* one buffer for several CPUs, copied out when the last one stops */
};

/* One CPU that the configuration asks for. */
struct trace_source {
	int cpu;
	bool offline;
	char *problem; /* why it cannot be traced; the rest is then unset */
	char *sink;
	enum strategy strategy;
	uint64_t config[3];		/* of perf_event_attr: config, config1 and config2 */
	enum timestamp_rate timestamps; /* what that gives */
	struct raw_unit unit;
	uint64_t sink_limit; /* the memory that all sinks of its kind can expect to get */
};

struct hardware {
	char *sys;
	char *problem; /* why no CPU can be traced, or NULL */
	uint32_t pmu_type;
	bool timestamps_may_be_counter, reports_trace_ids;
	bool idle_loses_trbe;  /* on some CPU that is to be traced */
	bool may_trace_guests; /* although the event excludes them */
	bool has_spe;
	cpu_set_t online;
	GArray *sources; /* of struct trace_source, by ascending CPU */
};

/* Look in the sysfs at @sys. Never fails: what is missing is described. Needs no privilege. */
struct hardware *hardware_discover(const char *sys, const struct capture_config *config);
void hardware_free(struct hardware *hardware);
DEFINE_AUTO(hardware)

static inline struct trace_source *hardware_source(const struct hardware *hardware, unsigned index)
{
	return &g_array_index(hardware->sources, struct trace_source, index);
}

const char *strategy_name(enum strategy strategy);

/* The memory for the rings of @cpus CPUs and one snapshot, on a machine with @ram bytes. */
uint64_t trace_budget(const struct capture_config *config, unsigned cpus, uint64_t ram);
