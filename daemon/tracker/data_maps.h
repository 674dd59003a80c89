/* The mappings of data, which only SPE's addresses need.
 *
 * A server maps data all the time, so those records stay out of the log, where they would wake the
 * daemon and push out the history of code. They go to rings that overwrite themselves. At a
 * snapshot, /proc tells the rest: what is mapped now, and no record touched, was so all along.
 */
#pragma once

#include "common/history/state.h"
#include "common/history/writer.h"
#include "daemon/tracker/self_mapping.h"

struct data_maps;

struct data_maps *data_maps_new(const struct perf_clock *clock);
void data_maps_free(struct data_maps *maps);

/* Also call it now and then, so that it follows CPUs that come and go. */
void data_maps_set(struct data_maps *maps, bool is_on);

/* From any thread: the struct change between these times, each with its path as `text`. Of the
 * struct process in @processes, the first few are looked up in /proc.
 */
GArray *data_maps_read(struct data_maps *maps, const GPtrArray *processes, int64_t from_ns,
		       int64_t until_ns);
bool data_maps_write(const GArray *changes, struct history_writer *writer, GError **error);
