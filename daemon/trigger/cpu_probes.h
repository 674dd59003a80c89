/* One CPU's tracepoints of a rule, and the ring that they share. */
#pragma once

#include "common/perf/perf_event.h"
#include "daemon/runtime/thread.h"
#include "daemon/runtime/tracefs.h"

struct probe_plan {
	struct perf_event_attr attr;
	char *filter;
	int tag;
};

struct cpu_probes {
	int cpu;
	struct perf_event ring; /* the first probe's, which all write to */
	/* Waking a reader costs the program an interrupt, about as much as a uprobe's trap. So a
	 * ring that is read in batches does that only when it is filling. The bell is another event
	 * on the first probe, which does it for every sample until it is muffled.
	 */
	struct perf_event bell;
	GArray *probes;
	uint64_t taken, lost;
	uint64_t recorded_lost; /* of those, what the ring's own records have told */

	/* For whoever waits on the ring. */
	struct probes *owner;
	struct watch watch;   /* for the next sample */
	struct watch filling; /* in batches only */
	bool listening;
};

/* @attr with what makes it give a struct probe_record, and start disabled. */
struct perf_event_attr probe_sampling(struct perf_event_attr attr, bool in_batches);

/* They start disabled. The error is ENODEV if the CPU is offline. */
struct cpu_probes *cpu_probes_open(const GArray *plans, int number, bool in_batches,
				   GError **error);
void cpu_probes_enable(const struct cpu_probes *cpu, unsigned plan);
void cpu_probes_free(struct cpu_probes *cpu);

/* They end for good when their CPU goes offline. This sleeps for a moment. */
bool cpu_probes_are_running(const struct cpu_probes *cpu);

/* Harmless without a bell. */
void cpu_probes_muffle(struct cpu_probes *cpu, bool muffled);

bool cpu_probes_hold_samples(const struct cpu_probes *cpu);
/* Hand over the samples up to @now. Returns how many were lost. */
uint64_t cpu_probes_drain(struct cpu_probes *cpu, int64_t now,
			  void (*take)(void *, const struct probe_record *), void *context);
