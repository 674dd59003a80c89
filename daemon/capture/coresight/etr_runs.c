#include "daemon/capture/coresight/etr_runs.h"

uint64_t etr_runs_size(const struct group *group)
{
	uint64_t size = 0;

	for (unsigned i = 0; i < group->rings->len; i++) {
		const struct ring *ring = group->rings->pdata[i];

		if (ring->aux.bytes)
			size += aux_ring_head(&ring->aux) - ring->started_head;
	}
	return size;
}

/* Walks back through one ring's runs. */
struct run_cursor {
	const struct ring *ring;
	uint64_t oldest, first, number;
	struct ring_run run;
};

/* Move to the run before. Returns false if there is none that ended after @since_ns. */
static bool step_back(struct run_cursor *cursor, int64_t since_ns)
{
	if (cursor->number == cursor->first)
		return false;
	cursor->run = run_log_get(&cursor->ring->log, --cursor->number, cursor->oldest);
	return cursor->run.until_ns >= since_ns;
}

static unsigned open_cursors(const struct group *group, struct run_cursor *cursors)
{
	unsigned count = 0;

	for (unsigned i = 0; i < group->rings->len; i++) {
		const struct ring *ring = group->rings->pdata[i];
		const uint64_t oldest = ring->aux.bytes ? ring_oldest(ring) : 0;

		cursors[count] =
			(struct run_cursor){ ring, oldest, run_log_first(&ring->log, oldest),
					     .number = ring->log.count };
		count +=
			ring->aux.bytes && step_back(&cursors[count], group->collector->started_ns);
	}
	return count;
}

static struct run_cursor *newest(struct run_cursor *cursors, unsigned count)
{
	struct run_cursor *found = cursors;

	for (unsigned i = 1; i < count; i++)
		if (cursors[i].run.until_ns > found->run.until_ns)
			found = &cursors[i];
	return found;
}

/* Fill the @room bytes at @bytes from their end. Returns how many stay free. */
static size_t fill_backwards(const struct group *group, uint8_t *bytes, size_t room)
{
	g_autofree struct run_cursor *cursors = g_new(struct run_cursor, group->rings->len);
	unsigned count = open_cursors(group, cursors);

	while (count && room) {
		struct run_cursor *cursor = newest(cursors, count);
		const struct ring *ring = cursor->ring;
		const size_t size = MIN(cursor->run.end - cursor->run.start, room);

		room -= size;
		copy_from_ring(bytes + room, ring->aux.bytes, ring->aux.size,
			       cursor->run.end - size, size);
		/* Whatever other rings have from before this has a hole after it. */
		if (cursor->run.loss == RAW_LOSS_OVERWRITTEN &&
		    cursor->run.start > ring->started_head)
			break;
		if (!step_back(cursor, group->collector->started_ns))
			*cursor = cursors[--count];
	}
	return room;
}

void etr_runs_copy(const struct group *group, struct trace_part *trace, struct trace_buffer *buffer)
{
	const struct ring *collector = group->collector;
	const uint64_t written = etr_runs_size(group);
	const size_t room = MIN(written, group->size);
	struct ring_run run = { .from_ns = collector->started_ns,
				.loss = collector->loss_before_start };

	if (!trace->part.memory || collector->log.count == collector->logged_runs)
		return;
	run.until_ns = run_log_get(&collector->log, collector->log.count - 1, 0).until_ns;
	run.start = trace_part_claim(trace, room);
	run.end = run.start + room;
	run.start += fill_backwards(group, trace->part.memory->bytes + run.start, room);
	if (written >= group->size || run.end - run.start < written)
		run.loss = RAW_LOSS_OVERWRITTEN;
	g_array_append_val(buffer->runs, run);
}
