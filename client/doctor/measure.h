/* Counting events over runs of a command. */
#pragma once

#include "common/perf/pmu_group.h"

struct measurement {
	const struct pmu_event *event;
	struct pmu_reading reading; /* of all kinds of core together */
	unsigned run;		    /* from 1; 0 if it was in none */
	char *problem;		    /* why not, or NULL */
};

struct measuring {
	const struct pmu_catalog *catalog;
	char **argv;
	GArray *measurements; /* struct measurement; neighbours share a run where they can */

	bool user_only;
	unsigned runs;
	int wait_status;    /* of the first run that failed, or 0 */
	int64_t elapsed_ns; /* of the first run, which has the software events */
};

static inline struct measurement *measurement_at(const struct measuring *measuring, unsigned index)
{
	return &g_array_index(measuring->measurements, struct measurement, index);
}

/* Run the command as often as it takes. Its output goes to standard error. */
bool measure_all(struct measuring *measuring, GError **error);

/* Scaled to the whole run; NAN if it never counted. */
double measurement_value(const struct measurement *measurement);
