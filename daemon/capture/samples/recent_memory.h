/* The bounds on the memory of samples and waits. docs/sampled.md states them. */
#pragma once

#include "daemon/config/config.h"

/* Of one record in a ring: enough of the stack to unwind a dozen functions that have no frame
 * pointers.
 */
#define SAMPLED_STACK_SIZE 2048
#define USUAL_SAMPLE_SIZE (SAMPLED_STACK_SIZE + 256)
#define MIN_SAMPLE_RING_SIZE (64 * KIB)

struct sample_memory {
	size_t ring, log;
};

/* For each of so many @cpus. */
struct sample_memory memory_for_samples(const struct capture_config *config, unsigned cpus);
/* 0 if capture.memory leaves too little. */
size_t memory_for_waits(const struct capture_config *config);
