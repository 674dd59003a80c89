#include "daemon/capture/coresight/run_log.h"

void run_log_add(struct run_log *log, uint64_t start, uint64_t end, int64_t until_ns,
		 enum raw_loss next_loss)
{
	log->runs[log->count++ % RUN_LOG_SIZE] =
		(struct ring_run){ start, end, log->from_ns, until_ns, log->loss };
	log->from_ns = until_ns;
	log->loss = next_loss;
}

unsigned run_log_since(const struct run_log *log, uint64_t oldest, struct ring_run *runs)
{
	uint64_t first = log->count - MIN(log->count, RUN_LOG_SIZE);
	bool older_lost = first > 0;
	unsigned count = 0;

	for (uint64_t i = first; i < log->count; i++) {
		struct ring_run run = log->runs[i % RUN_LOG_SIZE];

		if (run.start < oldest && run.end <= oldest) {
			older_lost = true;
			continue;
		}
		if (!count && (older_lost || run.start < oldest))
			run.loss = RAW_LOSS_OVERWRITTEN;
		run.start = MAX(run.start, oldest);
		runs[count++] = run;
	}
	return count;
}
