#include "daemon/tracker/switches.h"

/* Two records of 32 bytes for each switch. */
#define RING_SIZE (512 * KIB)
#define RECORD_SIZE 32

bool switch_ring_open(struct switch_ring *switches, int cpu, const struct perf_clock *clock,
		      GError **error)
{
	struct perf_event_attr attr = { .context_switch = true, .write_backward = true };
	struct record_ring *ring = record_ring_open(attr, cpu, RING_SIZE, error);

	if (!ring)
		return false;
	record_ring_free(switches->ring);
	*switches = (struct switch_ring){ ring, cpu, perf_clock_now(clock), TIME_MAX };
	return true;
}

int switch_ring_last_pid(const struct switch_ring *switches)
{
	uint8_t bytes[RECORD_SIZE];
	struct sideband record;

	record_ring_copy(switches->ring, record_ring_head(switches->ring), bytes, RECORD_SIZE);
	return sideband_parse(&ring_layout, bytes, RECORD_SIZE, &record) == SIDEBAND_SWITCH
		       ? record.pid
		       : -1;
}

struct switch_copy *switch_ring_copy(const struct switch_ring *switches,
				     const struct perf_clock *clock)
{
	const struct record_ring *ring = switches->ring;
	int64_t until_ns = MIN(perf_clock_now(clock), switches->until_ns);
	struct switch_copy *copy = g_malloc(sizeof(*copy) + ring->size);
	bool is_whole;

	copy->cpu = switches->cpu;
	copy->size = record_ring_copy_newest(ring, RECORD_SIZE, copy->bytes, &is_whole);
	copy->from_ns = is_whole ? switches->from_ns : NO_TIME;
	copy->until_ns = until_ns;
	return copy;
}

static bool read_switch(const struct switch_copy *copy, size_t index, struct sideband *ret_record)
{
	return sideband_parse(&ring_layout, copy->bytes + index * RECORD_SIZE, RECORD_SIZE,
			      ret_record) == SIDEBAND_SWITCH;
}

/* A switch is dated by its first record. The second is needed only where that one is gone. */
bool switch_copy_write(const struct switch_copy *copy, struct history_writer *writer,
		       GError **error)
{
	int64_t from_ns = copy->from_ns;
	bool left = false;

	for (size_t i = copy->size / RECORD_SIZE; i--;) {
		struct sideband record;

		if (!read_switch(copy, i, &record))
			continue;
		if (from_ns == NO_TIME)
			from_ns = record.time_ns;
		if ((record.switch_out || !left) &&
		    !history_add_switch(writer, copy->cpu, record.time_ns, record.prev_tid,
					record.next_tid, error))
			return false;
		left = record.switch_out;
	}
	return from_ns == NO_TIME ||
	       history_add_switch_span(writer, copy->cpu, from_ns, copy->until_ns, error);
}

void switch_copy_list_pids(const struct switch_copy *copy, GHashTable *ran)
{
	struct sideband record;

	for (size_t i = 0; i < copy->size / RECORD_SIZE; i++) {
		int64_t time_ns;

		if (!read_switch(copy, i, &record))
			continue;
		/* The newest record is of the process that was still running. */
		time_ns = i ? record.time_ns : copy->until_ns;
		if ((int64_t)g_hash_table_lookup(ran, GINT_TO_POINTER(record.pid)) < time_ns)
			g_hash_table_insert(ran, GINT_TO_POINTER(record.pid),
					    GSIZE_TO_POINTER(time_ns));
	}
}

/* A thread that was reaped has no id as it leaves, but had one as it came. */
void switch_copy_list_turns(const struct switch_copy *copy, turn_fn *take, void *context)
{
	int64_t from_ns = copy->from_ns;
	int running = -1;
	struct sideband record;

	for (size_t i = copy->size / RECORD_SIZE; i--;) {
		if (!read_switch(copy, i, &record))
			continue;
		if (from_ns == NO_TIME)
			take(context, -1, TIME_MIN, from_ns = record.time_ns);
		if (record.switch_out)
			take(context, record.pid < 0 ? running : record.pid, from_ns,
			     record.time_ns);
		else if (running)
			take(context, running, from_ns, record.time_ns);
		running = record.switch_out ? 0 : record.pid;
		from_ns = record.time_ns;
	}
	if (copy->from_ns != NO_TIME)
		take(context, -1, TIME_MIN, copy->from_ns);
	take(context, running, MAX(from_ns, TIME_MIN), copy->until_ns);
}
