/* What the rings of samples held at a freeze. */
#pragma once

#include "common/store/raw.h"
#include "daemon/capture/samples/signal_stacks.h"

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
	GArray *cpus;
	struct signal_stacks *signals; /* or NULL */
};

struct samples *samples_new(unsigned frequency, struct signal_stacks *signals);
void samples_free(struct samples *samples);

bool samples_write(const struct samples *samples, sqlite3 *raw, GError **error);

/* As signal_stacks_find(). @samples may be NULL. */
GBytes *samples_find_signal(const struct samples *samples, int tid, int64_t event_ns);
/* Add a signal's @stack. @offset_ns leads from now_ns() to the clock of ID.raw. */
bool samples_write_signal(GBytes *stack, int64_t offset_ns, sqlite3 *raw, GError **error);
