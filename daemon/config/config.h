/* The configuration. docs/configuration.md describes every key. */
#pragma once

#include <sched.h>

#include "common/perf/pmu_catalog.h"
#include "common/perf/spe_pmu.h"
#include "daemon/runtime/sandbox.h"

#define CONFIG_PATH SYSCONFDIR "/backtrail/backtrail.yaml"
#define NS_PER_HOUR (3600 * NS_PER_S)

enum sink_choice { SINK_AUTO, SINK_TRBE, SINK_ETR };

enum capture_mode { MODE_AUTO, MODE_TRACE, MODE_SAMPLED };

enum timestamp_rate { TIMESTAMPS_AUTO, TIMESTAMPS_DENSE, TIMESTAMPS_SPARSE, TIMESTAMPS_OFF };

extern const char *const timestamp_rate_names[];

/* What trace and SPE are held to. */
struct scope_config {
	enum scope_kind { SCOPE_IS_HOST, SCOPE_IS_UNIT, SCOPE_IS_CGROUP } kind;
	char name[1024]; /* a unit's, with its suffix, or a path from the hierarchy's root */
};

struct spe_config {
	/* With SPE_ON, unlike SPE_AUTO, a machine that lacks it is reported. */
	enum spe_choice { SPE_BY_MODE, SPE_AUTO, SPE_ON, SPE_OFF } choice;
	uint64_t period, memory; /* 0 for the default */
	struct spe_filters filters;
	bool physical_addresses;
};

struct capture_config {
	enum capture_mode mode;
	unsigned frequency; /* of samples, on each CPU */
	enum sink_choice sink;
	bool all_cpus;
	cpu_set_t cpus; /* unless all_cpus */
	uint64_t memory;
	bool memory_is_set;
	enum timestamp_rate timestamps;
	struct scope_config scope;
	struct spe_config spe;
	bool kernel, guests;
	enum keep_awake { KEEP_AWAKE_AUTO, KEEP_AWAKE_ALWAYS, KEEP_AWAKE_NEVER } keep_awake;
};

struct counters_config {
	struct pmu_catalog *catalog; /* NULL unless `counters` is given; so is the fingerprint */
	char *fingerprint;
	GPtrArray *groups; /* each a GPtrArray of struct pmu_event */
};

struct history_config {
	int64_t max_age_ns;	 /* of the log of changes */
	uint64_t max_log_size;	 /* its bytes */
	uint64_t image_quota;	 /* bytes of the files that history keeps in the pool */
	uint64_t max_image_size; /* a larger file is listed as too large */
	uint64_t max_jit_size;	 /* anonymous code that one snapshot reads */
};

#define HISTORY_DEFAULTS                                        \
	((struct history_config){ .max_age_ns = 600 * NS_PER_S, \
				  .max_log_size = 8 * MIB,      \
				  .image_quota = 2048 * MIB,    \
				  .max_image_size = 512 * MIB,  \
				  .max_jit_size = 64 * MIB })

/* An amount of disk: `percent` of the filesystem but at most `bytes`, or else just `bytes`. */
struct disk_amount {
	double percent;
	uint64_t bytes;
};

struct store_config {
	struct disk_amount max_size, keep_free;
	int64_t max_age_ns; /* TIME_MAX for no limit */
};

/* At most `count` in any `period_ns`. A period of 0 is no limit. */
struct rate {
	unsigned count;
	int64_t period_ns;
};

struct limits_config {
	struct rate overall;
	uint64_t daily_bytes;
};

struct symbols_config {
	GStrv servers; /* of debuginfod, or NULL */
	char *cache;
};

/* The groups that hold each right. */
struct access_config {
	char *read, *trigger, *admin;
};

enum rule_kind {
	RULE_SIGNAL,
	RULE_FUNCTION,
	RULE_PRESSURE,
	RULE_TRACEPOINT,
	RULE_JOURNAL,
	RULE_UNIT_FAILED,
	RULE_TIMER,
	RULE_APPLICATION,
	N_RULE_KINDS
};

/* When a signal rule fires for a signal that has a handler. */
enum handled_signals { HANDLED_IF_FATAL, HANDLED_ALWAYS, HANDLED_NEVER };

/* Counted by reference, and never changed once read. Lists are NULL where none was given. */
struct rule_config {
	char *name;
	char *fingerprint; /* the same for two rules only if they are written alike */
	enum rule_kind kind;
	struct rate limit;
	int64_t delay_ns;
	GStrv processes, units, cgroups;

	uint64_t signals; /* bit N - 1 for signal N */
	enum handled_signals handled;
	struct function_config {
		char *image, *name;
		int64_t slower_than_ns; /* 0 to fire at entry */
		double max_overhead;	/* a share of a thread's time; 0 for no limit */
	} function;
	struct {
		int resource; /* in pressure_resources */
		bool full;
		int64_t stall_ns, window_ns;
	} pressure;
	struct {
		char *name; /* "system:event" */
		char *filter;
	} tracepoint;
	struct {
		GRegex *match; /* or NULL */
		GStrv identifiers;
		int priority;
	} journal;
	GStrv failed_units;
	int64_t interval_ns;
	GStrv reasons; /* that an application may give */
};

extern const char *const pressure_resources[];
extern const char *const rule_kind_names[];

/* Counted by reference, and never changed once read. */
struct config {
	struct capture_config capture;
	struct counters_config counters;
	struct store_config store;
	struct history_config history;
	struct limits_config limits;
	struct worker_config worker;
	struct symbols_config symbols;
	struct access_config access;
	char *metrics_file; /* NULL for the default, "" for none */
	GPtrArray *rules;   /* of struct rule_config */
};

/* Read @path or, if it is NULL, CONFIG_PATH, which need not exist. Needs no privilege.
 * A mistake is described as "FILE:LINE:COLUMN: cause".
 */
struct config *config_load(const char *path, GError **error);
/* Read the keys of @text over those of a @config that is not yet in use. */
bool config_amend(struct config *config, const char *text, GError **error);
struct config *config_ref(struct config *config);
void config_free(struct config *config);
DEFINE_AUTO(config)

bool capture_config_equal(const struct capture_config *a, const struct capture_config *b);
bool spe_config_equal(const struct spe_config *a, const struct spe_config *b);
bool spe_is_wanted(const struct capture_config *config);

/* One rule, as `trigger --when` gives it. */
struct rule_config *rule_config_parse(const char *text, GError **error);
struct rule_config *rule_config_ref(struct rule_config *rule);
void rule_config_free(struct rule_config *rule);
DEFINE_AUTO(rule_config)
