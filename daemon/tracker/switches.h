/* A CPU's context switches, in a ring that overwrites itself and is read only at a snapshot. */
#pragma once

#include "common/history/writer.h"
#include "daemon/tracker/record_ring.h"
#include "daemon/tracker/self_mapping.h"

struct switch_ring {
	struct record_ring *ring;
	int cpu;
	int64_t from_ns, until_ns; /* when it was recording; until_ns is TIME_MAX while it is */
};

/* One allocation, for g_free(). */
struct switch_copy {
	int cpu;
	int64_t from_ns, until_ns; /* from_ns is NO_TIME if the oldest records are gone */
	size_t size;
	uint8_t bytes[]; /* newest record first */
};

/* Replaces the ring that @switches had. */
bool switch_ring_open(struct switch_ring *switches, int cpu, const struct perf_clock *clock,
		      GError **error);
/* The process in the newest record, which is the one that runs; -1 if there is none. */
int switch_ring_last_pid(const struct switch_ring *switches);
struct switch_copy *switch_ring_copy(const struct switch_ring *switches,
				     const struct perf_clock *clock);

/* Write the switches and their span. */
bool switch_copy_write(const struct switch_copy *copy, struct history_writer *writer,
		       GError **error);
/* Raise each pid's value in @ran to the time at which it last ran. */
void switch_copy_list_pids(const struct switch_copy *copy, GHashTable *ran);

/* Hand @take turns that cover all of time, but for the switches themselves and what came after the
 * copy. The pid is -1 where it is not known.
 */
typedef void turn_fn(void *context, int pid, int64_t from_ns, int64_t until_ns);
void switch_copy_list_turns(const struct switch_copy *copy, turn_fn *take, void *context);
