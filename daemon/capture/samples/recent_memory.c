#include "daemon/capture/samples/recent_memory.h"

#include <unistd.h>

#include "common/perf/perf_event.h"

/* The packer may be kept from running for most of this. */
#define RING_SECONDS 4
#define MAX_RING_SIZE (8 * MIB)
/* A minute of samples that compress to a third, which is far worse than is usual. */
#define LOG_PER_RING 4

#define RAM_PER_BYTE_OF_WAITS 512
#define USUAL_WAITS_MEMORY (8 * MIB)
#define MAX_WAITS_MEMORY (128 * MIB)
#define LEAST_WAITS_MEMORY (2 * MIB)

/* Where no trace is wanted, capture.memory has nothing else to bound. */
static uint64_t asked_limit(const struct capture_config *config)
{
	return config->mode == MODE_SAMPLED && config->memory_is_set ? config->memory : UINT64_MAX;
}

static size_t power_of_two_within(uint64_t size)
{
	return (size_t)1 << (g_bit_storage(size) - 1);
}

size_t memory_for_waits(const struct capture_config *config)
{
	const uint64_t share =
		(uint64_t)sysconf(_SC_PHYS_PAGES) * page_size() / RAM_PER_BYTE_OF_WAITS;
	const uint64_t size =
		MIN(CLAMP(share, USUAL_WAITS_MEMORY, MAX_WAITS_MEMORY), asked_limit(config) / 2);

	return size < LEAST_WAITS_MEMORY ? 0 : size;
}

struct sample_memory memory_for_samples(const struct capture_config *config, unsigned cpus)
{
	const uint64_t share = (asked_limit(config) - memory_for_waits(config)) / MAX(cpus, 1);
	const uint64_t wanted = (uint64_t)config->frequency * USUAL_SAMPLE_SIZE * RING_SECONDS;
	const size_t ring = power_of_two_within(
		CLAMP(MIN(2 * wanted, share / 2), MIN_SAMPLE_RING_SIZE, MAX_RING_SIZE));

	return (struct sample_memory){ ring,
				       CLAMP(share - MIN(share, ring), ring, LOG_PER_RING * ring) };
}
