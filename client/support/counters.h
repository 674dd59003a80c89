/* A session's counters, each added up over the CPUs. */
#pragma once

#include "common/base/json.h"
#include "common/session/filter.h"

struct counter_level {
	int64_t from_ns, until_ns;
	double rate; /* in a second */
};

struct counter_series {
	const char *name;
	GArray *levels; /* in order; intervals in which it never ran are left out */
	bool scaled;	/* it was counted for only part of the time */
};

/* The struct counter_series within the window and the CPUs of @filter. */
GPtrArray *counters_read(struct session *session, const struct filter *filter);

static inline const struct counter_level *counter_level(const struct counter_series *series,
							unsigned index)
{
	return &g_array_index(series->levels, struct counter_level, index);
}

/* "cpu_cycles per second" */
char *counter_title(const struct counter_series *series);

/* The moments before the trigger beside the usual level: into @json, or printed if that is NULL. */
void show_counters(struct session *session, const struct filter *filter, json_object *json);
