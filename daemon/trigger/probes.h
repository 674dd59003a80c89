/* Tracepoints or uprobes on every CPU, whose samples the freeze thread reads.
 *
 * The thread is woken for each sample while they are rare. In a storm it looks every few
 * milliseconds instead, so that no rate of events can keep a real-time thread running.
 */
#pragma once

#include "daemon/perf_event.h"
#include "daemon/trigger/gate.h"

struct sample {
	int pid, tid, cpu;
	int tag; /* of the probe */
	int64_t at_ns;
	uint64_t stack_pointer; /* of a uprobe */
	const uint8_t *raw;	/* a tracepoint's fields */
	size_t raw_size;
};

struct probe_reader {
	void (*take)(void *context, const struct sample *sample);
	/* If given, samples come in the order of time, whatever their CPU, and without `raw`. It is
	 * called when all up to @now have been taken, or with @lost if some were not. It returns
	 * when to look next, or TIME_MAX to be woken by the next sample.
	 */
	int64_t (*caught_up)(void *context, int64_t now, bool lost);
	void *context;
};

struct probes;

struct probes *probes_new(struct rule *rule, struct probe_reader reader, GError **error);
/* @attr says which event. @filter, if given, is in the kernel's language; errors in it are EINVAL.
 */
bool probes_add(struct probes *probes, struct perf_event_attr attr, const char *filter, int tag,
		GError **error);
void probes_start(struct probes *probes);
void probes_free(struct probes *probes);
DEFINE_AUTO(probes)
