/* A perf event that counts nothing, and the ring that its sideband records go to. */
#pragma once

#include <linux/perf_event.h>

#include "common/history/sideband.h"

struct record_ring {
	int fd, second_fd;
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	size_t size;
};

/* That of such a ring's records, unless @attr.sample_type asks for more. */
extern const struct sideband_layout ring_layout;

/* Open an event with the records that @attr asks for, on @cpu, or on this thread if that is -1.
 * The ring has at least @size bytes, a power of two. With write_backward it overwrites itself.
 */
struct record_ring *record_ring_open(struct perf_event_attr attr, int cpu, size_t size,
				     GError **error);
/* Have a second event on @cpu write to @ring. @ret_id is the id in its records. */
bool record_ring_share(struct record_ring *ring, struct perf_event_attr attr, int cpu,
		       uint64_t *ret_id, GError **error);
void record_ring_free(struct record_ring *ring);
DEFINE_AUTO(record_ring)

uint64_t record_ring_head(const struct record_ring *ring);
/* Copy from the free-running position @from. */
void record_ring_copy(const struct record_ring *ring, uint64_t from, void *to, size_t size);
/* Copy the records of a ring that overwrites itself, newest first, to room for all of it. Returns
 * their size; the last may be cut. It is not paused, which would lose records.
 */
size_t record_ring_copy_newest(const struct record_ring *ring, size_t largest_record, uint8_t *to,
			       bool *ret_is_whole);

/* How long the event has been enabled; -1 on failure. It stops for good when its CPU goes. */
int64_t record_ring_age(const struct record_ring *ring);

/* The size of the record at @offset of @bytes, or 0 if no whole record is there. */
size_t record_size_at(const uint8_t *bytes, size_t size, size_t offset);
