#include "daemon/capture/coresight/group.h"

#include "daemon/capture/coresight/etr_runs.h"

#define ETR_RELEASE_NS (30 * NS_PER_MS)
/* What the driver takes for any smaller ring. */
#define ETR_LEAST_BUFFER MIB

struct group *group_new(const char *sys, const struct trace_source *source)
{
	struct group *group = g_new0(struct group, 1);

	group->sink = source->sink;
	group->strategy = source->strategy;
	group->rings = g_ptr_array_new();
	if (group->strategy == STRATEGY_ETR)
		group->etr = etr_watch_new(sys, group->sink);
	return group;
}

void group_free(struct group *group)
{
	group_close(group);
	etr_watch_free(group->etr);
	g_ptr_array_unref(group->rings);
	g_free(group);
}

size_t group_min_size(void)
{
	return 16 * page_size();
}

static struct ring *ring_at(const struct group *group, unsigned index)
{
	return group->rings->pdata[index];
}

/* Where memory is short, a smaller ring is better than none. `status` shows the size. */
static bool open_largest(struct group *group, struct ring *ring)
{
	const unsigned failures = ring->aux.failures;
	size_t size = group->next_size;
	enum open_result result;

	while ((result = ring_open(ring, size)) == OPEN_TOO_LARGE && size > group_min_size()) {
		size /= 2;
		/* All the sizes together are one try. */
		ring->aux.failures = failures;
	}
	if (result != OPEN_DONE || !ring_start(ring))
		return false;
	group->size = size;
	/* Under a scope it may not have started yet, and its registers are those of an earlier use.
	 */
	if (group->etr && !ring->setup->is_scoped) {
		group->size = MIN(size, ETR_LEAST_BUFFER);
		group->sizing = ETR_MEASURING;
		etr_watch_look(group->etr);
	}
	return true;
}

static bool has_collector(const struct group *group)
{
	return group->collector && group->collector->aux.state == RING_RECORDING;
}

/* Without its collector an ETR's trace cannot be fetched, so the whole group begins again. */
static void drop_collector(struct group *group)
{
	group->collector = NULL;
	for (unsigned i = 0; i < group->rings->len; i++) {
		struct ring *ring = ring_at(group, i);
		bool offline = ring->aux.state == RING_OFFLINE;

		if (group->strategy != STRATEGY_ETR || !ring->aux.bytes)
			continue;
		ring_close(ring);
		if (offline)
			ring->aux.state = RING_OFFLINE;
	}
}

static void find_collector(struct group *group)
{
	drop_collector(group);
	for (unsigned i = 0; i < group->rings->len && !group->collector; i++)
		if (aux_ring_is_due(&ring_at(group, i)->aux) &&
		    open_largest(group, ring_at(group, i)))
			group->collector = ring_at(group, i);
}

/* The driver frees an ETR's buffer in a kernel worker. Until then it hands out the old buffer
 * again, whatever size is asked for.
 */
static void release_buffer(struct group *group)
{
	drop_collector(group);
	group->sizing = ETR_RELEASING;
	group->released_at_ns = now_ns() + ETR_RELEASE_NS;
}

/* A driver that cannot get its buffer silently takes a far smaller one. */
static void take_measure(struct group *group)
{
	const size_t asked = group->collector->aux.size, got = etr_buffer_size(group->etr);

	group->sizing = ETR_SIZED;
	group->size = MIN(asked, got ?: asked);
	group->next_size = asked;
	if (got && got != MAX(asked, ETR_LEAST_BUFFER) && !group->released_at_ns) {
		release_buffer(group);
	} else if (group->size <= asked / 2 && asked > group_min_size()) {
		group->next_size = asked / 2;
		release_buffer(group);
	}
}

static void advance_sizing(struct group *group)
{
	if (group->sizing == ETR_MEASURING && has_collector(group)) {
		if (etr_watch_is_current(group->etr))
			take_measure(group);
	} else if (group->etr && ring_at(group, 0)->setup->is_scoped && !group->released_at_ns) {
		release_buffer(group);
	} else if (now_ns() >= group->released_at_ns) {
		group->sizing = ETR_SIZED;
	}
}

bool group_is_sizing(const struct group *group)
{
	return group->sizing != ETR_SIZED;
}

void group_tend(struct group *group)
{
	advance_sizing(group);
	if (!has_collector(group) && !group_is_sizing(group))
		find_collector(group);
	for (unsigned i = 0; i < group->rings->len && has_collector(group); i++) {
		struct ring *ring = ring_at(group, i);

		if (aux_ring_is_due(&ring->aux) &&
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
	group->sizing = ETR_SIZED;
	group->next_size = group->wanted_size;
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

	if (is_etr ? !has_collector(group) : !ring_at(group, 0)->aux.bytes)
		return false;
	group->trace = trace;
	group->buffer =
		trace_part_add_buffer(trace, group->sink, is_etr ? RAW_FRAMES : RAW_UNFRAMED);
	return true;
}

/* Where ids are reported, a CPU whose scope has never run there has none, and has written nothing.
 * The id that stands in for it may be invalid, or another CPU's.
 */
static bool has_own_id(const struct group *group, const struct ring *ring)
{
	if (!group->etr || ring->has_reported_id)
		return true;
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i)->aux.bytes && ring_at(group, i)->has_reported_id &&
		    ring_at(group, i)->trace_id == ring->trace_id)
			return false;
	return ring->trace_id <= MAX_TRACE_ID;
}

static void describe_ring(const struct group *group, struct ring *ring)
{
	struct trace_buffer *buffer = group->buffer;
	const struct raw_unit unit = ring_unit(ring);

	if (has_own_id(group, ring))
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

	if (own->aux.state == RING_RECORDING)
		thread_visit(own->source->cpu);
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i)->aux.bytes)
			ring_settle(ring_at(group, i), RAW_LOSS_SNAPSHOT);
	for (unsigned i = 0; i < group->rings->len; i++)
		if (ring_at(group, i)->aux.bytes)
			describe_ring(group, ring_at(group, i));
	if (group->strategy == STRATEGY_ETR) {
		etr_runs_copy(group, group->trace, group->buffer);
		group->emptied_ns = now_ns();
	} else {
		ring_copy(own, group->trace, group->buffer);
	}
	if (own->aux.state == RING_RECORDING)
		ring_start(own);
}

static struct reach etr_reach(const struct group *group)
{
	const struct ring *ring = group->collector;
	const uint64_t handed_over = etr_runs_size(group);
	struct reach reach = { ring_now(ring) - ring->started_ns, handed_over >= group->size };

	if (reach.is_full)
		reach.ns = (int64_t)((double)reach.ns * (double)group->size / (double)handed_over);
	if (etr_has_wrapped_since(group->etr, group->emptied_ns))
		return (struct reach){ MIN(reach.ns, etr_time_to_write(group->etr, group->size)),
				       true };
	return reach;
}

struct reach group_reach(const struct group *group)
{
	if (!has_collector(group))
		return (struct reach){ 0 };
	return group->strategy == STRATEGY_ETR ? etr_reach(group) : ring_reach(group->collector);
}
