#include "daemon/capture/coresight/group.h"

#define ETR_RELEASE_US 30000
/* What the driver takes for any smaller ring. */
#define ETR_LEAST_BUFFER MIB

size_t group_min_size(void)
{
	return 16 * page_size();
}

static struct ring *ring_at(const struct group *group, unsigned index)
{
	return group->rings->pdata[index];
}

static bool is_due(const struct ring *ring)
{
	return ring->state != RING_RECORDING && ring->state != RING_OFFLINE &&
	       ring->retry_at <= now_ns();
}

static enum open_result open_collector(struct group *group, struct ring *ring, size_t size)
{
	const enum open_result result = ring_open(ring, size);

	if (result != OPEN_DONE)
		return result;
	if (!ring_start(ring))
		return OPEN_FAILED;
	group->size = size;
	if (group->strategy == STRATEGY_ETR) {
		group->etr_size = etr_buffer_size(group->sys, group->sink) ?: size;
		group->size = MIN(size, group->etr_size);
	}
	return OPEN_DONE;
}

/* The driver frees an ETR's buffer in a kernel worker, which cannot run while this real-time thread
 * does. Until then it hands out the old buffer again, whatever size is asked for.
 */
static enum open_result reopen_etr(struct group *group, struct ring *ring, size_t size)
{
	ring_close(ring);
	g_usleep(ETR_RELEASE_US);
	return open_collector(group, ring, size);
}

static enum open_result open_with_size(struct group *group, struct ring *ring, size_t size)
{
	const enum open_result result = open_collector(group, ring, size);

	if (result == OPEN_DONE && group->strategy == STRATEGY_ETR &&
	    group->etr_size != MAX(size, ETR_LEAST_BUFFER))
		return reopen_etr(group, ring, size);
	return result;
}

/* Where memory is short, a smaller ring is better than none. `status` shows the size. */
static bool open_largest(struct group *group, struct ring *ring)
{
	const unsigned failures = ring->failures;

	for (size_t size = group->wanted_size;; size /= 2) {
		const enum open_result result = open_with_size(group, ring, size);
		/* An ETR's driver that cannot get its buffer silently takes a far smaller one. */
		const bool is_too_large =
			result == OPEN_DONE ? group->size <= size / 2 : result == OPEN_TOO_LARGE;

		if (!is_too_large || size <= group_min_size())
			return result == OPEN_DONE;
		/* All the sizes together are one try. */
		ring->failures = failures;
	}
}

static bool has_collector(const struct group *group)
{
	return group->collector && group->collector->state == RING_RECORDING;
}

/* Without its collector an ETR's trace cannot be fetched, so the whole group begins again. */
static void find_collector(struct group *group)
{
	group->collector = NULL;
	for (unsigned i = 0; i < group->rings->len; i++) {
		struct ring *ring = ring_at(group, i);
		bool offline = ring->state == RING_OFFLINE;

		if (group->strategy != STRATEGY_ETR || !ring->aux)
			continue;
		ring_close(ring);
		if (offline)
			ring->state = RING_OFFLINE;
	}
	for (unsigned i = 0; i < group->rings->len && !group->collector; i++)
		if (is_due(ring_at(group, i)) && open_largest(group, ring_at(group, i)))
			group->collector = ring_at(group, i);
}

void group_tend(struct group *group)
{
	if (!has_collector(group))
		find_collector(group);
	for (unsigned i = 0; i < group->rings->len && has_collector(group); i++) {
		struct ring *ring = ring_at(group, i);

		if (is_due(ring) && ring_open(ring, page_size()) == OPEN_DONE)
			ring_start(ring);
	}
}

void group_close(struct group *group)
{
	for (unsigned i = 0; i < group->rings->len; i++)
		ring_close(ring_at(group, i));
	group->collector = NULL;
}

/* One at a time: two CPUs that stop together can each take the other for the last. */
void group_disable(struct group *group)
{
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i) != group->collector)
			ring_disable(ring_at(group, i));
	if (group->collector)
		ring_disable(group->collector);
}

/* The hardware writes straight into the ring, so the copy comes before the start. */
static void collect_trbe(struct group *group, struct trace_part *trace)
{
	struct ring *ring = ring_at(group, 0);
	struct trace_buffer *buffer;
	struct raw_unit unit;

	if (!ring->aux)
		return;
	ring_settle(ring, RAW_LOSS_SNAPSHOT);
	unit = ring_unit(ring);
	buffer = trace_part_add_buffer(trace, group->sink, RAW_UNFRAMED);
	g_array_append_val(buffer->units, unit);
	ring_copy(ring, trace, buffer);
	if (ring->state == RING_RECORDING)
		ring_start(ring);
}

static bool last_etr_run(const struct group *group, struct ring_run *ret_run)
{
	const struct ring *collector = group->collector;
	struct ring_run run = collector->log.runs[(collector->log.count - 1) % RUN_LOG_SIZE];

	if (collector->log.count == collector->logged_runs)
		return false;
	if (run.end - run.start >= group->size)
		run.loss = RAW_LOSS_OVERWRITTEN;
	run.start = run.end - MIN(run.end - run.start, collector->size);
	*ret_run = run;
	return true;
}

/* The copy comes first here too: a start that fails takes the collector's ring away. */
static void collect_etr(struct group *group, struct trace_part *trace)
{
	struct ring *collector = group->collector;
	struct trace_buffer *buffer;
	struct ring_run run;

	if (!has_collector(group))
		return;
	buffer = trace_part_add_buffer(trace, group->sink, RAW_FRAMES);
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i)->aux) {
			struct raw_unit unit = ring_unit(ring_at(group, i));

			ring_settle(ring_at(group, i), RAW_LOSS_SNAPSHOT);
			g_array_append_val(buffer->units, unit);
		}
	if (last_etr_run(group, &run))
		trace_part_add_run(trace, buffer, run, collector->aux, collector->size);
	/* The ETR is now empty, so only this snapshot has what led up to an event meanwhile. */
	trace->emptied_ns = now_ns();
	if (!ring_start(collector))
		return;
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i) != collector && ring_at(group, i)->state == RING_RECORDING)
			ring_start(ring_at(group, i));
}

void group_collect(struct group *group, struct trace_part *trace)
{
	if (group->strategy == STRATEGY_ETR)
		collect_etr(group, trace);
	else
		collect_trbe(group, trace);
}

int64_t group_coverage(const struct group *group)
{
	const struct ring *ring = group->collector;
	int64_t running;

	if (!has_collector(group))
		return 0;
	if (group->strategy != STRATEGY_ETR)
		return ring_coverage(ring);
	running = ring->setup->now(ring->setup->clock) - ring->log.from_ns;
	if (!etr_has_wrapped(group->sys, group->sink))
		return running;
	return MIN(running, etr_gauge_time(&group->gauge, group->size));
}
