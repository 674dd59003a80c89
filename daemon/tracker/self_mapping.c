#include "daemon/tracker/self_mapping.h"

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "daemon/tracker/record_ring.h"

#define PROBE_RING_SIZE (16 * KIB)
#define CALIBRATION_TRIES 5

struct observation {
	struct sideband record;
	int64_t before_ns, after_ns;
};

static int64_t read_clock(clockid_t id)
{
	struct timespec now;

	clock_gettime(id, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static struct record_ring *open_probe(bool build_id, GError **error)
{
	struct perf_event_attr attr = { .mmap_data = true, .mmap2 = true, .build_id = build_id };

	return record_ring_open(attr, -1, PROBE_RING_SIZE, error);
}

/* The mapping is not executable, so those who follow code do not hear of it. */
static bool observe(const struct record_ring *ring, int fd, bool build_id, struct observation *ret)
{
	const struct sideband_layout layout = { ring_layout.sample_type, true, !build_id };
	uint64_t from = record_ring_head(ring);
	g_autofree uint8_t *bytes = NULL;
	void *memory;
	size_t size;

	ring->control->data_tail = from;
	ret->before_ns = read_clock(CLOCK_MONOTONIC_RAW);
	memory = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	ret->after_ns = read_clock(CLOCK_MONOTONIC_RAW);
	size = record_ring_head(ring) - from;
	if (memory == MAP_FAILED)
		return false;
	munmap(memory, 1);
	if (!size)
		return false;
	bytes = g_malloc(size);
	record_ring_copy(ring, from, bytes, size);
	if (sideband_parse(&layout, bytes, record_size_at(bytes, size, 0), &ret->record) !=
	    SIDEBAND_MAP)
		return false;
	ret->record.file.path = NULL;
	return true;
}

bool perf_clock_calibrate(struct perf_clock *clock, GError **error)
{
	AUTO(record_ring) struct record_ring *ring = open_probe(false, error);
	int64_t best_ns = TIME_MAX, offset_ns = 0;

	if (!ring)
		return false;
	for (int i = 0; i < CALIBRATION_TRIES; i++) {
		struct observation seen;

		if (observe(ring, -1, false, &seen) && seen.after_ns - seen.before_ns < best_ns) {
			best_ns = seen.after_ns - seen.before_ns;
			offset_ns = seen.record.time_ns - (seen.before_ns + best_ns / 2);
		}
	}
	if (best_ns == TIME_MAX)
		return fail(error, "the kernel does not report mappings to perf events");
	__atomic_store_n(&clock->offset_ns, offset_ns, __ATOMIC_RELAXED);
	return true;
}

int64_t perf_clock_now(const struct perf_clock *clock)
{
	return read_clock(CLOCK_MONOTONIC_RAW) +
	       __atomic_load_n(&clock->offset_ns, __ATOMIC_RELAXED);
}

int64_t perf_clock_offset(const struct perf_clock *clock, clockid_t id)
{
	int64_t best_ns = TIME_MAX, offset_ns = 0;

	for (int i = 0; i < CALIBRATION_TRIES; i++) {
		int64_t before_ns = read_clock(id), now_ns = perf_clock_now(clock);
		int64_t taken_ns = read_clock(id) - before_ns;

		if (taken_ns < best_ns) {
			best_ns = taken_ns;
			offset_ns = now_ns - (before_ns + taken_ns / 2);
		}
	}
	return offset_ns;
}

bool probe_file(int fd, bool build_id, struct sideband_file *ret_file)
{
	AUTO(record_ring) struct record_ring *ring = open_probe(build_id, NULL);
	struct observation seen;
	uint8_t first;

	/* The kernel looks for a build id only in pages that are cached. */
	if (!ring || (build_id && pread(fd, &first, 1, 0) < 0) ||
	    !observe(ring, fd, build_id, &seen))
		return false;
	*ret_file = seen.record.file;
	return true;
}
