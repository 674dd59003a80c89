/* Tracepoints on every CPU, whose samples the freeze thread reads.
 *
 * The thread is woken for each sample while they are rare. In a storm it looks every few
 * milliseconds instead, so that no rate of events can keep a real-time thread running.
 */
#pragma once

#include "daemon/trigger/cpu_probes.h"
#include "daemon/trigger/gate.h"

struct probe_reader {
	void (*take)(void *context, const struct probe_record *sample);
	/* If given, samples come in the order of time, whatever their CPU, with at most 64 bytes of
	 * `raw`. It is called when all up to @now have been taken, or with @lost if some were not.
	 * It returns when to look next, or TIME_MAX to be woken by the next sample of the first
	 * probe. A ring that is filling is read sooner.
	 */
	int64_t (*caught_up)(void *context, int64_t now, bool lost);
	void *context;
};

struct probes;

struct probes *probes_new(struct rule *rule, struct probe_reader reader, GError **error);
/* @attr says which event, and what it points to must outlive @probes. @filter, if given, is in the
 * kernel's language.
 */
void probes_add(struct probes *probes, struct perf_event_attr attr, const char *filter, int tag);
void tracepoint_add_to(const struct tracepoint *tracepoint, struct probes *probes,
		       const char *filter, int tag);
/* Put all that were added on each online CPU that lacks them. The other CPUs are not disturbed. */
bool probes_cover(struct probes *probes, GError **error);

/* On the freeze thread: read the rings now; stop doing so for good; count the samples that were
 * lost. An ordered reader's count includes those that are missing among the ones that it is taking.
 */
void probes_look(struct probes *probes);
void probes_stop(struct probes *probes);
uint64_t probes_lost(const struct probes *probes);

void probes_free(struct probes *probes);
DEFINE_AUTO(probes)
