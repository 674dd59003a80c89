#include "daemon/capture/aux_ring.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/units.h"

#define RECORDS_SIZE (16 * KIB)
/* Under a scope there is a record for each switch out, and the thread is woken when half are used.
 */
#define SCOPED_RECORDS_SIZE (256 * KIB)
#define BUSY_RETRY_NS NS_PER_S
#define MAX_RETRY_SHIFT 6

const char *ring_state_name(enum ring_state state)
{
	static const char *const names[] = {
		[RING_CLOSED] = "stopped",  [RING_RECORDING] = "recording",
		[RING_OFFLINE] = "offline", [RING_BUSY] = "busy",
		[RING_FAILED] = "failed",
	};

	return names[state];
}

static bool open_event(struct aux_ring *ring, const struct aux_request *request, GError **error)
{
	const bool is_scoped = request->target.is_cgroup;
	struct perf_event_attr attr = request->attr;

	attr.sample_type = PERF_SAMPLE_TIME;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr.disabled = attr.pinned = attr.sample_id_all = 1;
	if (perf_event_open_at(&ring->event, &attr, request->target,
			       is_scoped ? SCOPED_RECORDS_SIZE : RECORDS_SIZE, error))
		return true;
	if (is_scoped && (*error)->code == ENOENT) {
		g_clear_error(error);
		set_error(
			error, ENOENT,
			"perf events cannot be held to %s: perf_event is bound to cgroup v1, or nothing has yet been written to the root's cgroup.subtree_control",
			request->scope);
	}
	return false;
}

/* A read-only mapping is what selects overwrite mode. */
static bool map_bytes(struct aux_ring *ring, const struct aux_request *request, GError **error)
{
	const size_t size = request->size;
	void *bytes;

	ring->event.page->aux_offset = ring->event.mapped;
	ring->event.page->aux_size = size;
	bytes = mmap(NULL, size, PROT_READ | (request->is_writable ? PROT_WRITE : 0), MAP_SHARED,
		     ring->event.fd, (off_t)ring->event.mapped);
	if (bytes == MAP_FAILED && errno == EPERM)
		return fail_errno(error, "a ring of %s needs CAP_IPC_LOCK", format_size(size).text);
	if (bytes == MAP_FAILED)
		return fail_errno(error, "the driver cannot set up a ring of %s for %s",
				  format_size(size).text, request->sink);
	ring->bytes = bytes;
	ring->size = size;
	return true;
}

bool aux_ring_open(struct aux_ring *ring, const struct aux_request *request, GError **error)
{
	if (!open_event(ring, request, error) || !map_bytes(ring, request, error))
		return false;
	ring->time_running = 0;
	ring->watch = (struct watch){ .fd = ring->event.fd,
				      .events = EPOLLIN,
				      .ready = request->ready,
				      .context = request->context };
	watch_start(&ring->watch, request->thread);
	return true;
}

void aux_ring_close(struct aux_ring *ring)
{
	watch_stop(&ring->watch);
	if (ring->bytes)
		munmap(ring->bytes, ring->size);
	ring->bytes = NULL;
	perf_event_close(&ring->event);
	g_clear_pointer(&ring->problem, g_free);
	ring->state = RING_CLOSED;
	ring->retry_at = 0;
}

void aux_ring_mark_failed(struct aux_ring *ring, enum ring_state state, const char *problem)
{
	const int64_t wait = NS_PER_S << MIN(ring->failures, MAX_RETRY_SHIFT);

	ring->state = state;
	ring->problem = g_strdup(problem);
	ring->failures += state == RING_FAILED;
	ring->retry_at = now_ns() + (state == RING_BUSY ? BUSY_RETRY_NS : wait);
}

bool aux_ring_is_due(const struct aux_ring *ring)
{
	return ring->state != RING_RECORDING && ring->state != RING_OFFLINE &&
	       ring->retry_at <= now_ns();
}

bool aux_ring_is_alive(struct aux_ring *ring, bool may_rest)
{
	const uint64_t before = ring->time_running;
	uint64_t values[2];

	if (read(ring->event.fd, values, sizeof(values)) != sizeof(values))
		return false;
	ring->time_running = values[1];
	return may_rest || ring->time_running != before;
}

/* The ioctl succeeds whatever the driver says: a pinned event that did not start reads as empty. */
bool aux_ring_enable(struct aux_ring *ring)
{
	return ioctl(ring->event.fd, PERF_EVENT_IOC_ENABLE, 0) == 0 &&
	       aux_ring_is_alive(ring, true);
}

void aux_ring_disable(struct aux_ring *ring)
{
	ioctl(ring->event.fd, PERF_EVENT_IOC_DISABLE, 0);
}

uint64_t aux_ring_head(const struct aux_ring *ring)
{
	return __atomic_load_n(&ring->event.page->aux_head, __ATOMIC_ACQUIRE);
}

bool aux_ring_read_clock(const struct aux_ring *ring, struct raw_clock *ret_clock)
{
	const volatile struct perf_event_mmap_page *page = ring->event.page;
	uint32_t sequence;
	bool known;

	do {
		sequence = page->lock;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		known = page->cap_user_time_zero;
		*ret_clock =
			(struct raw_clock){ page->time_zero, page->time_mult, page->time_shift };
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (sequence != page->lock);
	return known;
}
