/* What an ETR's registers tell, through sysfs, while it is running. perf tells none of it.
 *
 * The freeze thread may not read files, so it asks for a look, which the main thread takes. The
 * getters give what the last look found.
 */
#pragma once

#include "common/base/util.h"

/* Between the two looks that measure the rate: too short for a lap to fit. */
#define ETR_GAUGE_INTERVAL_NS (2 * NS_PER_MS)

struct etr_watch;

struct etr_watch *etr_watch_new(const char *sys, const char *sink);
void etr_watch_free(struct etr_watch *watch);

void etr_watch_look(struct etr_watch *watch);
/* The same, and count what was written since the look before towards the rate. */
void etr_watch_gauge(struct etr_watch *watch);
/* Has every look that was asked for been taken? */
bool etr_watch_is_current(const struct etr_watch *watch);

/* The size of the buffer that it really writes, or 0 if that cannot be read. */
size_t etr_buffer_size(const struct etr_watch *watch);
/* In all, less any whole laps between two looks. */
uint64_t etr_bytes_written(const struct etr_watch *watch);
bool etr_has_wrapped_since(const struct etr_watch *watch, int64_t ns);
/* The time that it takes to write @size bytes, or TIME_MAX if nothing was seen to be written. */
int64_t etr_time_to_write(const struct etr_watch *watch, size_t size);

/* On the main thread: look at every ETR now. */
void etr_look_at_all(void);
