#include "daemon/capture/coresight/group.h"

#include "daemon/capture/coresight/etr_runs.h"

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
	if (group->strategy != STRATEGY_ETR)
		return OPEN_DONE;
	/* Under a scope it may not have started yet, and its registers are those of an earlier use.
	 */
	group->etr_size = ring->setup->is_scoped ? MAX(size, ETR_LEAST_BUFFER) : etr_buffer_size(group->sys, group->sink) ?: size;
	group->size = MIN(size, group->etr_size);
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
	const bool is_unchecked = ring->setup->is_scoped && !group->etr_size;
	const enum open_result result = open_collector(group, ring, size);

	if (result == OPEN_DONE && group->strategy == STRATEGY_ETR &&
	    (is_unchecked || group->etr_size != MAX(size, ETR_LEAST_BUFFER)))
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

		if (is_due(ring) &&
		    ring_open(ring, ring->setup->is_scoped ? group->size : page_size()) ==
			    OPEN_DONE)
			ring_start(ring);
	}
}

void group_close(struct group *group)
{
	for (unsigned i = 0; i < group->rings->len; i++)
		ring_close(ring_at(group, i));
	group->collector = NULL;
}

/* While the collector runs, no other CPU can be an ETR's last. */
bool group_lets_stop(const struct group *group, const struct ring *ring)
{
	return group->strategy != STRATEGY_ETR ||
	       (ring != group->collector && !ring->setup->is_scoped);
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

bool group_prepare_collection(struct group *group, struct trace_part *trace)
{
	const bool is_etr = group->strategy == STRATEGY_ETR;

	if (is_etr ? !has_collector(group) : !ring_at(group, 0)->aux)
		return false;
	group->trace = trace;
	group->buffer =
		trace_part_add_buffer(trace, group->sink, is_etr ? RAW_FRAMES : RAW_UNFRAMED);
	return true;
}

static void settle_into(struct ring *ring, struct trace_buffer *buffer)
{
	struct raw_unit unit;

	ring_settle(ring, RAW_LOSS_SNAPSHOT);
	unit = ring_unit(ring);
	g_array_append_val(buffer->units, unit);
	g_array_append_vals(buffer->pauses, ring->pauses.log, ring->pauses.logged);
	pauses_note_freeze(&ring->pauses);
}

/* The copy comes before the start: a TRBE writes straight into the ring, and a start that fails
 * takes the ring away. It is made on the ring's own CPU, which has that memory nearest and must
 * start it.
 */
void group_collect(struct group *group)
{
	struct ring *own = group->strategy == STRATEGY_ETR ? group->collector : ring_at(group, 0);

	if (own->state == RING_RECORDING)
		thread_visit(own->source->cpu);
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i)->aux)
			settle_into(ring_at(group, i), group->buffer);
	if (group->strategy == STRATEGY_ETR) {
		etr_runs_copy(group, group->trace, group->buffer);
		group->emptied_ns = now_ns();
	} else {
		ring_copy(own, group->trace, group->buffer);
	}
	if (own->state == RING_RECORDING)
		ring_start(own);
}

static struct reach etr_reach(const struct group *group)
{
	const struct ring *ring = group->collector;
	const uint64_t handed_over = etr_runs_size(group);
	struct reach reach = { ring_now(ring) - ring->started_ns, handed_over >= group->size };

	if (reach.is_full)
		reach.ns = (int64_t)((double)reach.ns * (double)group->size / (double)handed_over);
	if (etr_has_wrapped(group->sys, group->sink))
		return (struct reach){ MIN(reach.ns, etr_gauge_time(&group->gauge, group->size)),
				       true };
	return reach;
}

struct reach group_reach(const struct group *group)
{
	if (!has_collector(group))
		return (struct reach){ 0 };
	return group->strategy == STRATEGY_ETR ? etr_reach(group) : ring_reach(group->collector);
}
