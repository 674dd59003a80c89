/* Which bytes of a trace ring belong to which run.
 *
 * A run is what the hardware wrote without a break; the decoder must start afresh at each. Runs lie
 * back to back with nothing to mark them, so the kernel's AUX records are the only account.
 * Positions count bytes from the start and never wrap: a byte's place in the ring is its position
 * modulo the ring's size.
 */
#pragma once

#include "common/store/raw.h"

/* Older runs are forgotten, and count as overwritten. */
#define RUN_LOG_SIZE 128

struct ring_run {
	uint64_t start, end;
	int64_t from_ns, until_ns;
	enum raw_loss loss;
};

/* All zeros is an empty log. */
struct run_log {
	struct ring_run runs[RUN_LOG_SIZE];
	uint64_t count;
	/* Of the run that is being written. */
	int64_t from_ns;
	enum raw_loss loss;
};

/* The current run has ended. The next begins at once, after @next_loss. */
void run_log_add(struct run_log *log, uint64_t start, uint64_t end, int64_t until_ns,
		 enum raw_loss next_loss);

/* Put in @runs, oldest first, what is left of the runs if the bytes before @oldest are gone. It has
 * room for RUN_LOG_SIZE. Returns their number.
 */
unsigned run_log_since(const struct run_log *log, uint64_t oldest, struct ring_run *runs);
