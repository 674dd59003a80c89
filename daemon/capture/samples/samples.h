/* What the rings of samples held at a freeze. */
#pragma once

#include "daemon/capture/snapshot.h"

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
	struct snapshot_part part;
	unsigned frequency;
	GArray *cpus;
};

/* Add an empty part to @snapshot, with room for as much as @reserve, which may be NULL. */
struct samples *samples_new(struct snapshot *snapshot, struct snapshot_memory *reserve,
			    unsigned frequency);
