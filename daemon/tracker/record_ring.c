#include "daemon/tracker/record_ring.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/perf/perf_event.h"

const struct sideband_layout ring_layout = { .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
					     .sample_id_all = true };

static int open_event(struct perf_event_attr attr, int cpu, GError **error)
{
	int fd;

	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	attr.sample_type |= ring_layout.sample_type;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	attr.sample_id_all = attr.exclude_kernel = attr.exclude_hv = true;
	fd = perf_event_open_fd(&attr, cpu < 0 ? 0 : -1, cpu, -1);
	if (fd < 0)
		set_error_errno(error, "cannot open a perf event to follow processes");
	return fd;
}

bool record_ring_share(struct record_ring *ring, struct perf_event_attr attr, int cpu,
		       uint64_t *ret_id, GError **error)
{
	ring->second_fd = open_event(attr, cpu, error);
	if (ring->second_fd < 0)
		return false;
	return (ioctl(ring->second_fd, PERF_EVENT_IOC_ID, ret_id) == 0 &&
		ioctl(ring->second_fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0) ||
	       fail_errno(error, "cannot join two perf events to follow processes");
}

struct record_ring *record_ring_open(struct perf_event_attr attr, int cpu, size_t size,
				     GError **error)
{
	AUTO(record_ring) struct record_ring *ring = g_new0(struct record_ring, 1);
	void *memory;

	ring->size = MAX(size, page_size());
	ring->second_fd = -1;
	ring->fd = open_event(attr, cpu, error);
	if (ring->fd < 0)
		return NULL;
	memory = mmap(NULL, page_size() + ring->size,
		      attr.write_backward ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED,
		      ring->fd, 0);
	if (memory == MAP_FAILED) {
		set_error_errno(error, "cannot lock memory for the records of processes");
		return NULL;
	}
	ring->control = memory;
	ring->data = (const uint8_t *)memory + page_size();
	return g_steal_pointer(&ring);
}

void record_ring_free(struct record_ring *ring)
{
	if (!ring)
		return;
	if (ring->control)
		munmap(ring->control, page_size() + ring->size);
	close_fd(&ring->second_fd);
	close_fd(&ring->fd);
	g_free(ring);
}

uint64_t record_ring_head(const struct record_ring *ring)
{
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

void record_ring_copy(const struct record_ring *ring, uint64_t from, void *to, size_t size)
{
	copy_from_ring(to, ring->data, ring->size, from, size);
}

/* What it overwrote meanwhile is left out. */
size_t record_ring_copy_newest(const struct record_ring *ring, size_t largest_record, uint8_t *to,
			       bool *ret_is_whole)
{
	const uint64_t head = record_ring_head(ring), written = -head;
	size_t size = MIN(written, ring->size);
	uint64_t spoilt;

	record_ring_copy(ring, head, to, size);
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	spoilt = head - record_ring_head(ring) + largest_record;
	size = MIN(size, ring->size - MIN(spoilt, ring->size));
	*ret_is_whole = size == written;
	return size;
}

int64_t record_ring_age(const struct record_ring *ring)
{
	struct {
		uint64_t count, enabled_ns;
	} values;

	if (read(ring->fd, &values, sizeof(values)) != sizeof(values))
		return -1;
	return (int64_t)values.enabled_ns;
}

size_t record_size_at(const uint8_t *bytes, size_t size, size_t offset)
{
	struct perf_event_header header;

	if (size - offset < sizeof(header))
		return 0;
	memcpy(&header, bytes + offset, sizeof(header));
	return header.size >= sizeof(header) && header.size <= size - offset ? header.size : 0;
}
