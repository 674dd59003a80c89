/* One CPU's tracepoints or uprobes of a rule, and the ring that they share. */
#pragma once

#include "daemon/perf_event.h"
#include "daemon/thread.h"

struct sample {
	int pid, tid, cpu;
	int tag; /* of the probe */
	int64_t at_ns;
	uint64_t stack_pointer; /* of a uprobe */
	const uint8_t *raw;	/* a tracepoint's fields */
	size_t raw_size;
};

struct probe_plan {
	struct perf_event_attr attr;
	char *filter;
	int tag;
};

struct cpu_probes {
	int cpu;
	struct perf_event ring; /* the first probe's, which all write to */
	GArray *probes;
	uint64_t lost;

	/* For whoever waits on the ring. */
	struct probes *owner;
	struct watch watch;
	bool listening;
};

/* They start disabled. The error is ENODEV if the CPU is offline. */
struct cpu_probes *cpu_probes_open(const GArray *plans, int number, size_t ring_size,
				   GError **error);
void cpu_probes_enable(const struct cpu_probes *cpu, unsigned plan);
void cpu_probes_free(struct cpu_probes *cpu);

/* They end for good when their CPU goes offline. This sleeps for a moment. */
bool cpu_probes_are_running(const struct cpu_probes *cpu);

bool cpu_probes_hold_samples(const struct cpu_probes *cpu);
/* Hand over the samples up to @now. Returns how many were lost. */
uint64_t cpu_probes_drain(struct cpu_probes *cpu, int64_t now,
			  void (*take)(void *, const struct sample *), void *context);
