/* What the rings of samples held at a freeze. */
#pragma once

#include "common/raw.h"
#include "daemon/capture/sampled/signal_stacks.h"

/* A ring reaches far back on a CPU that is mostly idle, where the history may not. */
#define SAMPLES_MAX_AGE_NS (60 * NS_PER_S)

struct cpu_samples {
	int cpu;
	const char *event;	   /* static */
	int64_t from_ns, until_ns; /* when it was sampling */
	bool wrapped;
	const uint8_t *records; /* newest first, in the snapshot's memory */
	size_t size;
};

struct samples {
	unsigned frequency;
	int64_t monotonic_offset_ns; /* from now_ns() to the clock of ID.raw */
	GArray *cpus;
	struct signal_stacks *signals; /* or NULL */
	GHashTable *at_signal;	       /* records, by tid */
};

struct samples *samples_new(unsigned frequency, struct signal_stacks *signals);
void samples_free(struct samples *samples);

/* Keep the stack of thread @tid, if it took a signal at @event_ns on the clock of now_ns(). Ask at
 * once, before it is overwritten, and again later, in case the signal was still on its way.
 * @samples may be NULL.
 */
void samples_keep_signal(struct samples *samples, int tid, int64_t event_ns);

bool samples_write(const struct samples *samples, sqlite3 *raw, GError **error);
