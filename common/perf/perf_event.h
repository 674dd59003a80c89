/* A perf event and its ring of records. */
#pragma once

#include <linux/perf_event.h>

#include "common/base/util.h"

/* Longer records are cut to this size. */
#define PERF_RECORD_ROOM 1024

struct perf_event {
	int fd; /* -1 when closed */
	struct perf_event_mmap_page *page;
	size_t mapped;
};

union perf_record {
	struct perf_event_header header;
	uint64_t words[PERF_RECORD_ROOM / sizeof(uint64_t)];
};

/* The descriptor of a new event, in the group of @leader unless that is -1; or -1 with errno set.
 */
int perf_event_open_fd(struct perf_event_attr *attr, int pid, int cpu, int leader);

/* With a ring of at least @ring_size bytes, or with none if that is 0. The error's code is errno.
 */
bool perf_event_open(struct perf_event *event, struct perf_event_attr *attr, int pid, int cpu,
		     size_t ring_size, GError **error);

/* The same two for a target that may be a cgroup. `pid` is then a descriptor of its directory. */
struct perf_target {
	int pid, cpu;
	bool is_cgroup;
};

int perf_event_open_for(struct perf_event_attr *attr, struct perf_target target, int leader);
bool perf_event_open_at(struct perf_event *event, struct perf_event_attr *attr,
			struct perf_target target, size_t ring_size, GError **error);

void perf_event_close(struct perf_event *event);

/* Copy the oldest record, if there is one. It stays in the ring until perf_event_consume(). */
bool perf_event_peek(const struct perf_event *event, union perf_record *record);
void perf_event_consume(struct perf_event *event, const union perf_record *record);

/* Copy @size bytes out of the @ring_size at @ring, from a position that may have wrapped around. */
void copy_from_ring(void *to, const void *ring, size_t ring_size, uint64_t from, size_t size);
/* The same for the ring of records that follows @page. */
void copy_from_records(void *to, const struct perf_event_mmap_page *page, uint64_t from,
		       size_t size);

size_t page_size(void);
