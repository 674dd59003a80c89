/* Puts an ETR's trace back together.
 *
 * The driver empties an ETR into the ring of whichever CPU stops last. Under a scope that happens
 * whenever none of the scope's threads is running, so its trace lies in short runs all over the
 * rings. Each ends with whole frames and loses nothing, so in the order of time they make one run.
 */
#pragma once

#include "daemon/capture/coresight/group.h"

/* With every ring settled: copy the newest trace since the group was started, up to its size. */
void etr_runs_copy(const struct group *group, struct trace_part *trace,
		   struct trace_buffer *buffer);

/* The bytes that the driver has handed over since then. */
uint64_t etr_runs_size(const struct group *group);
