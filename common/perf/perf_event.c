#include "common/perf/perf_event.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

static bool map_ring(struct perf_event *event, size_t ring_size, GError **error)
{
	size_t size = page_size() + MAX(ring_size, page_size());
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, event->fd, 0);

	if (page == MAP_FAILED)
		return fail_errno(error, "cannot map a perf event's ring");
	event->page = page;
	event->mapped = size;
	return true;
}

int perf_event_open_for(struct perf_event_attr *attr, struct perf_target target, int leader)
{
	attr->size = sizeof(*attr);
	return (int)syscall(SYS_perf_event_open, attr, target.pid, target.cpu, leader,
			    PERF_FLAG_FD_CLOEXEC | (target.is_cgroup ? PERF_FLAG_PID_CGROUP : 0));
}

int perf_event_open_fd(struct perf_event_attr *attr, int pid, int cpu, int leader)
{
	return perf_event_open_for(attr, (struct perf_target){ pid, cpu, false }, leader);
}

bool perf_event_open(struct perf_event *event, struct perf_event_attr *attr, int pid, int cpu,
		     size_t ring_size, GError **error)
{
	return perf_event_open_at(event, attr, (struct perf_target){ pid, cpu, false }, ring_size,
				  error);
}

bool perf_event_open_at(struct perf_event *event, struct perf_event_attr *attr,
			struct perf_target target, size_t ring_size, GError **error)
{
	*event = (struct perf_event){ .fd = perf_event_open_for(attr, target, -1) };
	if (event->fd < 0 && (errno == EACCES || errno == EPERM))
		return fail_errno(error, "perf events need root, or CAP_PERFMON and CAP_SYS_ADMIN");
	if (event->fd < 0)
		return fail_errno(error, "cannot open a perf event");
	if (ring_size && !map_ring(event, ring_size, error)) {
		close_fd(&event->fd);
		return false;
	}
	return true;
}

void perf_event_close(struct perf_event *event)
{
	if (event->page)
		munmap(event->page, event->mapped);
	event->page = NULL;
	close_fd(&event->fd);
}

void copy_from_ring(void *to, const void *ring, size_t ring_size, uint64_t from, size_t size)
{
	const size_t at = from % ring_size, first = MIN(size, ring_size - at);

	memcpy(to, (const char *)ring + at, first);
	memcpy((char *)to + first, ring, size - first);
}

void copy_from_records(void *to, const struct perf_event_mmap_page *page, uint64_t from,
		       size_t size)
{
	copy_from_ring(to, (const char *)page + page->data_offset, page->data_size, from, size);
}

bool perf_event_peek(const struct perf_event *event, union perf_record *record)
{
	const struct perf_event_mmap_page *page = event->page;

	if (__atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE) == page->data_tail)
		return false;
	copy_from_records(record, page, page->data_tail, sizeof(record->header));
	copy_from_records(record, page, page->data_tail, MIN(record->header.size, sizeof(*record)));
	return true;
}

void perf_event_consume(struct perf_event *event, const union perf_record *record)
{
	__atomic_store_n(&event->page->data_tail, event->page->data_tail + record->header.size,
			 __ATOMIC_RELEASE);
}
