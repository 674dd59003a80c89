#include "daemon/worker/import/perf_layout.h"

#include "daemon/worker/import/import.h"

#define FIRST_RESERVED_TRACE_ID 0x70

struct layout_unit {
	struct raw_unit registers;
	int64_t id;
};

/* One sink's frames, or the unframed bytes of all CPUs; in per-thread mode, of one thread. */
struct buffer {
	bool framed;
	uint32_t sink;
	int ring_tid;
	GPtrArray *units;
	int64_t id;
};

struct perf_layout {
	const struct perf_recording *recording;
	GPtrArray *notes;
	GPtrArray *buffers;
	GHashTable *by_key; /* a set of the same */
};

static unsigned hash_buffer(const void *key)
{
	const struct buffer *buffer = key;

	return buffer->sink ^ (unsigned)buffer->ring_tid * 2 ^ buffer->framed;
}

static gboolean same_buffer(const void *a, const void *b)
{
	const struct buffer *x = a, *y = b;

	return x->framed == y->framed && x->sink == y->sink && x->ring_tid == y->ring_tid;
}

static void buffer_free(void *buffer)
{
	g_ptr_array_unref(((struct buffer *)buffer)->units);
	g_free(buffer);
}

struct perf_layout *perf_layout_new(const struct perf_recording *recording, GPtrArray *notes)
{
	struct perf_layout *layout = g_new(struct perf_layout, 1);

	layout->recording = recording;
	layout->notes = notes;
	layout->buffers = g_ptr_array_new_with_free_func(buffer_free);
	layout->by_key = g_hash_table_new(hash_buffer, same_buffer);
	return layout;
}

void perf_layout_free(struct perf_layout *layout)
{
	g_hash_table_unref(layout->by_key);
	g_ptr_array_unref(layout->buffers);
	g_free(layout);
}

static struct layout_unit *add_unit(struct buffer *buffer, const struct raw_unit *registers)
{
	struct layout_unit *unit = g_new0(struct layout_unit, 1);

	unit->registers = *registers;
	g_ptr_array_add(buffer->units, unit);
	return unit;
}

/* Frames tell units apart by trace id alone. */
static void add_framed_units(struct perf_layout *layout, struct buffer *buffer)
{
	const struct perf_recording *recording = layout->recording;
	struct layout_unit *by_id[FIRST_RESERVED_TRACE_ID] = { 0 };
	unsigned unusable = 0, shared = 0;

	for (unsigned i = 0; i < recording->units->len; i++) {
		const struct perf_unit *unit =
			&g_array_index(recording->units, struct perf_unit, i);
		int id = unit->registers.trace_id;

		if ((recording->announces_cpus && !unit->announced) ||
		    (buffer->sink && unit->sink != buffer->sink))
			continue;
		if (id == 0 || id >= FIRST_RESERVED_TRACE_ID) {
			unusable++;
		} else if (by_id[id]) {
			by_id[id]->registers.cpu = -1;
			shared++;
		} else {
			by_id[id] = add_unit(buffer, &unit->registers);
		}
	}
	if (unusable && layout->buffers->len == 1)
		notes_add(layout->notes,
			  "%u CPUs have no valid trace id, so their trace is left out", unusable);
	if (shared && layout->buffers->len == 1)
		notes_add(layout->notes,
			  "%u CPUs share a trace id with another, and cannot be told from it",
			  shared);
}

/* A thread's records may name no CPU. It is known all the same if only one can have traced. */
static struct raw_unit guess_unit(const struct perf_recording *recording)
{
	const struct perf_unit *units = (const struct perf_unit *)recording->units->data;
	struct raw_unit guess = units[0].registers;
	unsigned announced = 0;

	for (unsigned i = 0; i < recording->units->len; i++)
		if (units[i].announced && !announced++)
			guess = units[i].registers;
	if (announced != 1 && recording->units->len > 1)
		guess.cpu = -1;
	return guess;
}

static struct layout_unit *find_unframed_unit(const struct perf_layout *layout,
					      struct buffer *buffer, int cpu)
{
	const struct perf_unit *known = perf_recording_unit(layout->recording, cpu);
	struct raw_unit registers = known ? known->registers : guess_unit(layout->recording);

	if (cpu >= 0)
		registers.cpu = cpu;
	for (unsigned i = 0; i < buffer->units->len; i++)
		if (((struct layout_unit *)buffer->units->pdata[i])->registers.cpu == registers.cpu)
			return buffer->units->pdata[i];
	return add_unit(buffer, &registers);
}

struct perf_place perf_layout_place(struct perf_layout *layout, bool framed, int cpu, int ring_tid)
{
	static const int64_t no_unit;
	const struct perf_unit *collector = perf_recording_unit(layout->recording, cpu);
	struct buffer key = { framed, framed && collector ? collector->sink : 0, ring_tid, NULL,
			      0 };
	struct buffer *buffer = g_hash_table_lookup(layout->by_key, &key);

	if (!buffer) {
		buffer = g_memdup2(&key, sizeof(key));
		buffer->units = g_ptr_array_new_with_free_func(g_free);
		g_ptr_array_add(layout->buffers, buffer);
		g_hash_table_add(layout->by_key, buffer);
		if (framed)
			add_framed_units(layout, buffer);
	}
	return (struct perf_place){
		.buffer = &buffer->id,
		.unit = framed ? &no_unit : &find_unframed_unit(layout, buffer, cpu)->id,
	};
}

static int compare_units(const void *a, const void *b)
{
	int x = (*(struct layout_unit *const *)a)->registers.cpu,
	    y = (*(struct layout_unit *const *)b)->registers.cpu;

	return (x > y) - (x < y);
}

static bool write_buffer(struct buffer *buffer, const char *name, sqlite3 *raw, GError **error)
{
	buffer->id = raw_add_buffer(raw, name, buffer->framed ? RAW_FRAMES : RAW_UNFRAMED, error);
	if (!buffer->id)
		return false;
	g_ptr_array_sort(buffer->units, compare_units);
	for (unsigned i = 0; i < buffer->units->len; i++) {
		struct layout_unit *unit = buffer->units->pdata[i];

		unit->registers.buffer = buffer->id;
		unit->id = raw_add_unit(raw, &unit->registers, error);
		if (!unit->id)
			return false;
	}
	return true;
}

bool perf_layout_write(struct perf_layout *layout, sqlite3 *raw, GError **error)
{
	for (unsigned i = 0; i < layout->buffers->len; i++) {
		g_autofree char *name = i ? g_strdup_printf("aux%u", i + 1) : g_strdup("aux");

		if (!write_buffer(layout->buffers->pdata[i], name, raw, error))
			return false;
	}
	return true;
}
