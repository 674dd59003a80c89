#include "daemon/tracker/data_maps.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "daemon/tracker/maps.h"
#include "daemon/tracker/record_ring.h"

/* Some 2,000 records. */
#define RING_SIZE (128 * KIB)
#define LARGEST_RECORD (PATH_MAX + 256)
#define MAX_PROCESSES 128

struct data_ring {
	struct record_ring *ring; /* or NULL */
	int64_t opened_ns;
};

struct data_maps {
	const struct perf_clock *clock;
	GMutex lock;
	GArray *rings; /* by CPU; empty while it is off */
};

static void ring_clear(void *ring)
{
	g_clear_pointer(&((struct data_ring *)ring)->ring, record_ring_free);
}

struct data_maps *data_maps_new(const struct perf_clock *clock)
{
	struct data_maps *maps = g_new0(struct data_maps, 1);

	maps->clock = clock;
	maps->rings = g_array_new(false, true, sizeof(struct data_ring));
	g_array_set_clear_func(maps->rings, ring_clear);
	return maps;
}

void data_maps_free(struct data_maps *maps)
{
	g_array_unref(maps->rings);
	g_free(maps);
}

/* An event's clock stops for good when its CPU goes. */
static bool has_stopped(const struct data_maps *maps, const struct data_ring *cpu)
{
	return cpu->opened_ns + record_ring_age(cpu->ring) < perf_clock_now(maps->clock) - NS_PER_S;
}

void data_maps_set(struct data_maps *maps, bool is_on)
{
	const struct perf_event_attr attr = { .mmap_data = true, .write_backward = true };
	HOLD(&maps->lock);

	g_array_set_size(maps->rings, is_on ? (unsigned)sysconf(_SC_NPROCESSORS_CONF) : 0);
	for (unsigned i = 0; i < maps->rings->len; i++) {
		struct data_ring *cpu = &g_array_index(maps->rings, struct data_ring, i);

		if (cpu->ring && !has_stopped(maps, cpu))
			continue;
		ring_clear(cpu);
		cpu->ring = record_ring_open(attr, (int)i, RING_SIZE, NULL);
		cpu->opened_ns = perf_clock_now(maps->clock);
	}
}

static void change_clear(void *change)
{
	g_free((char *)((struct change *)change)->text);
}

static GArray *changes_new(void)
{
	GArray *changes = g_array_new(false, false, sizeof(struct change));

	g_array_set_clear_func(changes, change_clear);
	return changes;
}

/* With no @path it unmaps. */
static void add_change(GArray *changes, struct change change, int64_t at_ns, const char *path)
{
	change.kind = CHANGE_DATA;
	change.at_ns = at_ns;
	change.tid = 0;
	change.text = g_strdup(path && !*path ? "//anon" : path);
	if (change.text && (change.text[0] != '/' || change.text[1] == '/'))
		change.offset = 0; /* the kernel gives the address, where there is no file */
	g_array_append_val(changes, change);
}

/* Returns the time from which on it has all of its CPU's records. */
static int64_t read_ring(const struct data_ring *cpu, GArray *records)
{
	g_autofree uint8_t *bytes = g_malloc(cpu->ring->size);
	bool is_whole;
	const size_t size = record_ring_copy_newest(cpu->ring, LARGEST_RECORD, bytes, &is_whole);
	int64_t oldest_ns = TIME_MAX;

	for (size_t at = 0, length; (length = record_size_at(bytes, size, at)); at += length) {
		struct sideband record;

		if (sideband_parse(&ring_layout, bytes + at, length, &record) != SIDEBAND_MAP)
			continue;
		oldest_ns = record.time_ns;
		if (record.change.pid > 0)
			add_change(records, record.change, record.time_ns, record.file.path);
	}
	return is_whole ? cpu->opened_ns : oldest_ns;
}

static int64_t read_rings(struct data_maps *maps, GArray *records)
{
	int64_t since_ns = TIME_MIN;
	HOLD(&maps->lock);

	for (unsigned i = 0; i < maps->rings->len; i++) {
		const struct data_ring *cpu = &g_array_index(maps->rings, struct data_ring, i);
		const int64_t oldest_ns = cpu->ring ? read_ring(cpu, records) : TIME_MIN;

		since_ns = MAX(since_ns, oldest_ns);
	}
	return since_ns;
}

/* Each change is dated at its process's birth or exec. @read gets those times, by pid. */
static void read_processes(const GPtrArray *processes, GArray *changes, GHashTable *read)
{
	for (unsigned i = 0; i < processes->len && g_hash_table_size(read) < MAX_PROCESSES; i++) {
		const struct process *process = processes->pdata[i];
		const struct life *life =
			process->running.head ? process->running.head->data : NULL;
		g_autoptr(GArray) entries =
			life && process->now.maps ? maps_read_unless_stuck(life->thread.tid, false)
						  : NULL;

		if (!entries)
			continue;
		g_hash_table_insert(read, GINT_TO_POINTER(process->pid), (void *)process);
		for (unsigned k = 0; k < entries->len; k++) {
			const struct maps_entry *entry =
				&g_array_index(entries, struct maps_entry, k);

			if (!entry->file.executable)
				add_change(changes,
					   (struct change){ .pid = process->pid,
							    .start = entry->start,
							    .end = entry->end,
							    .offset = entry->offset },
					   process->began_ns, entry->file.path);
		}
	}
}

/* Their records tell of growth, and of nothing else having been there. */
static bool only_grows(const char *path)
{
	return strcmp(path, "[heap]") == 0 || strcmp(path, "[stack]") == 0;
}

static bool is_on(struct data_maps *maps)
{
	HOLD(&maps->lock);

	return maps->rings->len;
}

/* The rings are read after /proc, so that they tell of whatever changed until then. */
GArray *data_maps_read(struct data_maps *maps, const GPtrArray *processes, int64_t from_ns,
		       int64_t until_ns)
{
	g_autoptr(GHashTable) read = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) records = changes_new();
	GArray *changes = changes_new();
	int64_t since_ns;

	if (!is_on(maps))
		return changes;
	read_processes(processes, changes, read);
	since_ns = read_rings(maps, records);
	since_ns = MAX(since_ns, from_ns);
	for (struct change *found = (struct change *)changes->data;
	     found < (struct change *)changes->data + changes->len; found++)
		found->at_ns = MAX(found->at_ns, since_ns);
	for (unsigned i = 0; i < records->len; i++) {
		const struct change *record = &g_array_index(records, struct change, i);
		const struct process *process =
			g_hash_table_lookup(read, GINT_TO_POINTER(record->pid));

		if (record->at_ns <= since_ns)
			continue;
		if (process && record->at_ns > process->began_ns && !only_grows(record->text))
			add_change(changes, *record, MAX(process->began_ns, since_ns), NULL);
		if (record->at_ns <= until_ns)
			add_change(changes, *record, record->at_ns, record->text);
	}
	return changes;
}

bool data_maps_write(const GArray *changes, struct history_writer *writer, GError **error)
{
	g_autoptr(GHashTable) images = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < changes->len; i++) {
		struct change change = g_array_index(changes, struct change, i);
		const char *path = g_steal_pointer(&change.text);

		if (path) {
			change.image = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(images, path))
					       ?: history_add_image(
							  writer,
							  &(struct history_image){ DATA_IMAGE_KIND,
										   .path = path },
							  error);
			g_hash_table_insert(images, (char *)path, GSIZE_TO_POINTER(change.image));
		}
		if ((path && !change.image) || !history_add(writer, &change, error))
			return false;
	}
	return true;
}
