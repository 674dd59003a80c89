#include "daemon/capture/snapshot.h"

#include <sys/mman.h>

#include "common/base/units.h"
#include "common/perf/perf_event.h"
#include "daemon/capture/samples/samples.h"
#include "daemon/runtime/thread.h"

/* Saving competes with the work that is being recorded. */
#define COMPRESSION_THREADS(cpus) CLAMP((cpus) / 8, 1, 8)

static struct snapshot_memory *map_memory(size_t size, int flags, GError **error)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
			   -1, 0);
	struct snapshot_memory *memory;

	if (bytes == MAP_FAILED) {
		set_error_errno(error, "cannot get %s for snapshots; lower capture.memory",
				format_size(size).text);
		return NULL;
	}
	/* A fork would make every page fault again. */
	madvise(bytes, size, MADV_DONTFORK);
	madvise(bytes, size, MADV_DONTDUMP);
	memory = g_atomic_rc_box_new(struct snapshot_memory);
	*memory = (struct snapshot_memory){ bytes, size };
	return memory;
}

struct snapshot_memory *snapshot_memory_new(size_t size, GError **error)
{
	struct snapshot_memory *memory = map_memory(size, MAP_POPULATE, error);

	if (memory)
		mlock(memory->bytes, size);
	return memory;
}

static void unmap_memory(void *data)
{
	struct snapshot_memory *memory = data;

	munmap(memory->bytes, memory->size);
}

void snapshot_memory_free(struct snapshot_memory *memory)
{
	if (memory)
		g_atomic_rc_box_release_full(memory, unmap_memory);
}

static void buffer_free(void *data)
{
	struct snapshot_buffer *buffer = data;

	g_free(buffer->sink);
	g_array_unref(buffer->units);
	g_array_unref(buffer->runs);
	g_free(buffer);
}

/* The rings stand still while it is faulted in, which is quicker with huge pages. */
static void take_spare_memory(struct snapshot *snapshot, size_t size)
{
	g_autoptr(GError) error = NULL;

	snapshot->memory = map_memory(size, 0, &error);
	if (snapshot->memory)
		madvise(snapshot->memory->bytes, size, MADV_HUGEPAGE);
	else
		snapshot_add_note(snapshot, "the rings could not be copied: %s", error->message);
}

struct snapshot *snapshot_new(struct snapshot_memory *reserve, enum snapshot_place place)
{
	struct snapshot *snapshot = g_atomic_rc_box_new0(struct snapshot);

	snapshot->place = place;
	snapshot->best_until_ns = now_ns();
	snapshot->buffers = g_ptr_array_new_with_free_func(buffer_free);
	snapshot->notes = g_ptr_array_new_with_free_func(g_free);
	if (reserve && place == SNAPSHOT_IN_SPARE)
		take_spare_memory(snapshot, reserve->size);
	else if (reserve)
		snapshot->memory = g_atomic_rc_box_acquire(reserve);
	return snapshot;
}

struct snapshot *snapshot_ref(struct snapshot *snapshot)
{
	return g_atomic_rc_box_acquire(snapshot);
}

static void snapshot_clear(void *data)
{
	struct snapshot *snapshot = data;

	snapshot_memory_free(snapshot->memory);
	samples_free(snapshot->samples);
	g_ptr_array_unref(snapshot->buffers);
	g_ptr_array_unref(snapshot->notes);
}

void snapshot_free(struct snapshot *snapshot)
{
	if (snapshot)
		g_atomic_rc_box_release_full(snapshot, snapshot_clear);
}

struct snapshot_buffer *snapshot_add_buffer(struct snapshot *snapshot, const char *sink,
					    enum raw_framing framing)
{
	struct snapshot_buffer *buffer = g_new(struct snapshot_buffer, 1);

	*buffer = (struct snapshot_buffer){
		.sink = g_strdup(sink),
		.framing = framing,
		.units = g_array_new(false, false, sizeof(struct raw_unit)),
		.runs = g_array_new(false, false, sizeof(struct ring_run)),
	};
	g_ptr_array_add(snapshot->buffers, buffer);
	return buffer;
}

void snapshot_add_run(struct snapshot *snapshot, struct snapshot_buffer *buffer,
		      struct ring_run run, const uint8_t *ring, size_t ring_size)
{
	const size_t size = run.end - run.start;

	if (!snapshot->memory)
		return;
	g_assert(size <= ring_size && size <= snapshot->memory->size - snapshot->used);
	copy_from_ring(snapshot->memory->bytes + snapshot->used, ring, ring_size, run.start, size);
	run.start = snapshot->used;
	run.end = snapshot->used += size;
	g_array_append_val(buffer->runs, run);
}

void snapshot_add_note(struct snapshot *snapshot, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(snapshot->notes, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

static bool write_buffer(const struct snapshot *snapshot, const struct snapshot_buffer *buffer,
			 sqlite3 *raw, GError **error)
{
	int64_t id = raw_add_buffer(raw, buffer->sink, buffer->framing, error), unit_id = 0;
	unsigned cpus = g_get_num_processors();

	if (!id)
		return false;
	for (unsigned i = 0; i < buffer->units->len; i++) {
		struct raw_unit unit = g_array_index(buffer->units, struct raw_unit, i);

		unit.buffer = id;
		unit_id = raw_add_unit(raw, &unit, error);
		if (!unit_id)
			return false;
	}
	for (unsigned i = 0; i < buffer->runs->len; i++) {
		const struct ring_run *run = &g_array_index(buffer->runs, struct ring_run, i);
		const struct raw_run row = {
			.buffer = id,
			.unit = buffer->framing == RAW_UNFRAMED ? unit_id : 0,
			.tid = -1,
			.from_ns = run->from_ns,
			.until_ns = run->until_ns,
			.loss = run->loss,
		};

		if (!raw_add_run(raw, &row, snapshot->memory->bytes + run->start,
				 run->end - run->start, COMPRESSION_THREADS(cpus), error))
			return false;
	}
	return true;
}

bool snapshot_write(const struct snapshot *snapshot, sqlite3 *raw, GError **error)
{
	if (snapshot->has_clock && !raw_add_clock(raw, &snapshot->clock, error))
		return false;
	for (unsigned i = 0; i < snapshot->notes->len; i++)
		if (!raw_add_note(raw, snapshot->notes->pdata[i], error))
			return false;
	for (unsigned i = 0; i < snapshot->buffers->len; i++)
		if (!write_buffer(snapshot, snapshot->buffers->pdata[i], raw, error))
			return false;
	return !snapshot->samples || samples_write(snapshot->samples, raw, error);
}
