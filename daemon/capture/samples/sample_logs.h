/* The last minute of each CPU's samples. The packer thread owns them and the rings that feed them,
 * so these functions only send it jobs, and never wait.
 */
#pragma once

#include "daemon/capture/capture_source.h"
#include "daemon/capture/samples/packer.h"
#include "daemon/capture/samples/recent_memory.h"
#include "daemon/capture/samples/stack_ring.h"

struct sample_logs;

struct cpu_samples {
	int cpu;
	const char *event; /* static */
	GPtrArray *chunks; /* of struct packed_chunk, oldest first */
};

struct sample_logs *sample_logs_new(const struct capture_setup *setup, struct sample_memory memory,
				    GError **error);
void sample_logs_free(struct sample_logs *logs);

/* Take over @ring, in which @event has sampled @cpu since @from_ns. */
void sample_logs_add_ring(struct sample_logs *logs, int cpu, const char *event,
			  struct stack_ring ring, int64_t from_ns);
/* Close the ring of @cpu, which stopped at @until_ns. Its samples stay. */
void sample_logs_end_ring(struct sample_logs *logs, int cpu, int64_t until_ns);
/* Close all rings, and forget all samples. */
void sample_logs_clear(struct sample_logs *logs);

/* An array of struct cpu_samples with all samples up to now. It is filled after packer_await(), and
 * is for packer_unref().
 */
GArray *sample_logs_share(struct sample_logs *logs);

/* Since when @cpu has all its samples, or NO_TIME if its ring has not been read yet. */
int64_t sample_logs_reach(const struct sample_logs *logs, int cpu);
size_t sample_logs_size(const struct sample_logs *logs);
