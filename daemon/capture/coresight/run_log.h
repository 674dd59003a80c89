/* Which bytes of a trace ring belong to which run.
 *
 * A run is what the hardware wrote without a break; the decoder must start afresh at each. Runs lie
 * back to back with nothing to mark them, so the kernel's AUX records are the only account.
 * Positions count bytes from the start and never wrap: a byte's place in the ring is its position
 * modulo the ring's size.
 */
#pragma once

#include "common/store/raw.h"

struct ring_run {
	uint64_t start, end;
	int64_t from_ns, until_ns;
	enum raw_loss loss;
};

struct run_log {
	struct ring_run *runs;
	unsigned room; /* older runs are forgotten, and count as overwritten */
	uint64_t count;
	/* Of the run that is being written. */
	int64_t from_ns;
	enum raw_loss loss;
	bool goes_on; /* it is more of the last one: nothing that is traced ran between them */
};

/* Make it empty, with this much room. It may be all zeros. */
void run_log_reset(struct run_log *log, unsigned room);

/* The current run has ended. The next begins at once, after @next_loss. */
void run_log_add(struct run_log *log, uint64_t start, uint64_t end, int64_t until_ns,
		 enum raw_loss next_loss);

/* The number of the oldest run of which something is left if the bytes before @oldest are gone. */
uint64_t run_log_first(const struct run_log *log, uint64_t oldest);
/* What is left of that run, or of a later one. */
struct ring_run run_log_get(const struct run_log *log, uint64_t number, uint64_t oldest);
