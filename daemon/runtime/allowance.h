/* A token bucket, for work that is worth doing often only in bursts. */
#pragma once

#include "common/base/util.h"

struct allowance {
	int64_t interval_ns, burst_ns;
	int64_t full_at_ns;
};

static inline struct allowance allowance_new(int burst, int per_second)
{
	return (struct allowance){ NS_PER_S / per_second, NS_PER_S / per_second * burst, 0 };
}

static inline bool allowance_take(struct allowance *allowance, int64_t now_ns)
{
	if (allowance->full_at_ns - now_ns >= allowance->burst_ns)
		return false;
	allowance->full_at_ns = MAX(allowance->full_at_ns, now_ns) + allowance->interval_ns;
	return true;
}

static inline void allowance_add(struct allowance *allowance, int count)
{
	allowance->full_at_ns = MAX(allowance->full_at_ns - allowance->interval_ns * count, 0);
}
