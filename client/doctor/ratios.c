#include "client/doctor/ratios.h"

#include <math.h>

#define CYCLES                         \
	{                              \
		"cpu_cycles", "cycles" \
	}
#define INSTRUCTIONS                           \
	{                                      \
		"inst_retired", "instructions" \
	}

const struct ratio ratios[] = {
	{ "instructions per cycle", INSTRUCTIONS, CYCLES, 1 },
	{ "% of cycles stalled in the front end",
	  { "stall_frontend", "stalled-cycles-frontend" },
	  CYCLES,
	  100 },
	{ "% of cycles stalled in the back end",
	  { "stall_backend", "stalled-cycles-backend" },
	  CYCLES,
	  100 },
	{ "% of branches mispredicted",
	  { "br_mis_pred_retired", "branch-misses" },
	  { "br_retired", "branch-instructions", "branches" },
	  100 },
	{ "% of L1 data accesses missed",
	  { "l1d_cache_refill", "l1-dcache-load-misses" },
	  { "l1d_cache", "l1-dcache-loads" },
	  100 },
	{ "% of L2 accesses missed", { "l2d_cache_refill" }, { "l2d_cache" }, 100 },
	{ "L1 data misses per 1,000 instructions",
	  { "l1d_cache_refill", "l1-dcache-load-misses" },
	  INSTRUCTIONS,
	  1000 },
	{ "cycles per nanosecond (GHz)", CYCLES, { "task-clock" }, 1 },
	{ "CPUs in use", { "task-clock" }, { NULL }, 1 },
	{ "page faults per CPU second", { "page-faults", "faults" }, { "task-clock" }, 1e9 },
	{ "context switches per CPU second", { "context-switches", "cs" }, { "task-clock" }, 1e9 },
	{ 0 },
};

static double value_of(const char *const *names, const struct measuring *measuring,
		       struct pmu_catalog *catalog)
{
	for (unsigned i = 0; i < RATIO_NAMES && names[i]; i++) {
		const struct pmu_event *event = pmu_catalog_find(catalog, names[i]);

		for (unsigned k = 0; k < measuring->measurements->len; k++)
			if (measurement_at(measuring, k)->event == event &&
			    measurement_at(measuring, k)->reading.running_ns)
				return measurement_value(measurement_at(measuring, k));
	}
	return NAN;
}

double ratio_value(const struct ratio *ratio, const struct measuring *measuring,
		   struct pmu_catalog *catalog)
{
	double below = ratio->below[0] ? value_of(ratio->below, measuring, catalog)
				       : (double)measuring->elapsed_ns;

	return below > 0 ? ratio->factor * value_of(ratio->above, measuring, catalog) / below : NAN;
}
