/* What an ETR's registers tell, through sysfs, while it is running. perf tells none of it. */
#pragma once

#include "common/base/util.h"

/* The size of the buffer that it really writes, or 0 if that cannot be read. */
size_t etr_buffer_size(const char *sys, const char *sink);
uint64_t etr_write_pointer(const char *sys, const char *sink);
bool etr_has_wrapped(const char *sys, const char *sink);

/* Estimates the rate of writing from pairs of looks, too close for a lap to fit between them. */
struct etr_gauge {
	uint64_t pointer;
	int64_t looked_at;
	double bytes, ns; /* decaying sums */
};

#define ETR_GAUGE_INTERVAL_NS (2 * NS_PER_MS)

void etr_gauge_begin(struct etr_gauge *gauge, const char *sys, const char *sink);
void etr_gauge_end(struct etr_gauge *gauge, const char *sys, const char *sink, size_t size);
/* The time that it takes to write @size bytes, or TIME_MAX if nothing was seen to be written. */
int64_t etr_gauge_time(const struct etr_gauge *gauge, size_t size);
