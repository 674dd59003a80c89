/* What a hit of a probe costs the thread that takes it. That ranges from one microsecond on bare
 * metal to fifty in some virtual machines, so it is measured, on the daemon's own code.
 */
#pragma once

#include "common/base/util.h"

struct hit_costs {
	int64_t emulated_ns, stepped_ns;
};

/* On the probe thread. The first call for each way of reading samples takes a moment. */
bool hit_costs_measure(bool in_batches, struct hit_costs *ret_costs, GError **error);
