#include "daemon/capture/snapshot.h"

#include <sys/mman.h>

#include "common/base/units.h"
#include "daemon/runtime/thread.h"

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

static void part_free(void *data)
{
	struct snapshot_part *part = data;

	part->clear(part);
	snapshot_memory_free(part->memory);
	g_free(part);
}

/* The rings stand still while it is faulted in, which is quicker with huge pages. */
static void take_spare_memory(struct snapshot *snapshot, struct snapshot_part *part, size_t size)
{
	g_autoptr(GError) error = NULL;

	part->memory = map_memory(size, 0, &error);
	if (part->memory)
		madvise(part->memory->bytes, size, MADV_HUGEPAGE);
	else
		snapshot_add_note(snapshot, "the rings could not be copied: %s", error->message);
}

struct snapshot *snapshot_new(enum snapshot_place place)
{
	struct snapshot *snapshot = g_atomic_rc_box_new0(struct snapshot);

	snapshot->place = place;
	snapshot->best_until_ns = now_ns();
	snapshot->parts = g_ptr_array_new_with_free_func(part_free);
	snapshot->notes = g_ptr_array_new_with_free_func(g_free);
	return snapshot;
}

struct snapshot *snapshot_ref(struct snapshot *snapshot)
{
	return g_atomic_rc_box_acquire(snapshot);
}

static void snapshot_clear(void *data)
{
	struct snapshot *snapshot = data;

	g_ptr_array_unref(snapshot->parts);
	g_ptr_array_unref(snapshot->notes);
}

void snapshot_free(struct snapshot *snapshot)
{
	if (snapshot)
		g_atomic_rc_box_release_full(snapshot, snapshot_clear);
}

void snapshot_add_part(struct snapshot *snapshot, struct snapshot_part *part,
		       struct snapshot_memory *reserve)
{
	if (reserve && snapshot->place == SNAPSHOT_IN_SPARE)
		take_spare_memory(snapshot, part, reserve->size);
	else if (reserve)
		part->memory = g_atomic_rc_box_acquire(reserve);
	g_ptr_array_add(snapshot->parts, part);
}

void snapshot_add_note(struct snapshot *snapshot, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(snapshot->notes, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

static const struct snapshot_part *part_at(const struct snapshot *snapshot, unsigned index)
{
	return snapshot->parts->pdata[index];
}

size_t snapshot_size(const struct snapshot *snapshot)
{
	size_t size = 0;

	for (unsigned i = 0; i < snapshot->parts->len; i++)
		size += part_at(snapshot, i)->used;
	return size;
}

/* One that holds nothing is a session of trace, with a note on why there is none. */
const char *snapshot_session_source(const struct snapshot *snapshot)
{
	for (unsigned i = 0; i < snapshot->parts->len; i++)
		if (part_at(snapshot, i)->session_source)
			return part_at(snapshot, i)->session_source;
	return TRACE_SOURCE;
}

enum kernel_need snapshot_kernel_need(const struct snapshot *snapshot)
{
	enum kernel_need need = NEEDS_NO_KERNEL;

	for (unsigned i = 0; i < snapshot->parts->len; i++)
		need = MAX(need, part_at(snapshot, i)->kernel);
	return need;
}

bool snapshot_write(const struct snapshot *snapshot, sqlite3 *raw, GError **error)
{
	if (snapshot->has_clock && !raw_add_clock(raw, &snapshot->clock, error))
		return false;
	for (unsigned i = 0; i < snapshot->notes->len; i++)
		if (!raw_add_note(raw, snapshot->notes->pdata[i], error))
			return false;
	for (unsigned i = 0; i < snapshot->parts->len; i++)
		if (!part_at(snapshot, i)->write(part_at(snapshot, i), raw, error))
			return false;
	return true;
}
