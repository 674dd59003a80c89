/* What is worth deriving from two events. Each is given by the names that it may have. */
#pragma once

#include "client/doctor/measure.h"

#define RATIO_NAMES 3

struct ratio {
	const char *name;
	const char *above[RATIO_NAMES], *below[RATIO_NAMES]; /* no `below` is the elapsed time */
	double factor;
};

/* The last has no name. */
extern const struct ratio ratios[];

/* NAN unless both were measured. */
double ratio_value(const struct ratio *ratio, const struct measuring *measuring,
		   struct pmu_catalog *catalog);
