#include "daemon/capture/coresight/run_log.h"

static struct ring_run *run_at(const struct run_log *log, uint64_t number)
{
	return &log->runs[number % log->room];
}

void run_log_reset(struct run_log *log, unsigned room)
{
	*log = (struct run_log){ g_renew(struct ring_run, log->runs, room), .room = room };
}

void run_log_add(struct run_log *log, uint64_t start, uint64_t end, int64_t until_ns,
		 enum raw_loss next_loss)
{
	if (log->goes_on) {
		struct ring_run *last = run_at(log, log->count - 1);

		if (end > start)
			last->end = end;
		until_ns = last->until_ns = MAX(last->until_ns, until_ns);
	} else {
		*run_at(log, log->count++) =
			(struct ring_run){ start, end, log->from_ns, until_ns, log->loss };
	}
	log->from_ns = until_ns;
	log->loss = next_loss;
	log->goes_on = false;
}

static bool is_gone(const struct run_log *log, uint64_t number, uint64_t oldest)
{
	const struct ring_run *run = run_at(log, number);

	return log->count - number > log->room || (run->start < oldest && run->end <= oldest);
}

uint64_t run_log_first(const struct run_log *log, uint64_t oldest)
{
	uint64_t low = 0, high = log->count;

	while (low < high) {
		const uint64_t middle = low + (high - low) / 2;

		if (is_gone(log, middle, oldest))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct ring_run run_log_get(const struct run_log *log, uint64_t number, uint64_t oldest)
{
	struct ring_run run = *run_at(log, number);

	if (run.start < oldest || (number && is_gone(log, number - 1, oldest)))
		run.loss = RAW_LOSS_OVERWRITTEN;
	run.start = MAX(run.start, oldest);
	return run;
}
