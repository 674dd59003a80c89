#include "daemon/worker/import/perf_history.h"

#include <string.h>

#include "common/history/jitdump.h"
#include "daemon/worker/import/perf_images.h"
#include "daemon/worker/symbols/elf_file.h"

#define KERNEL_HALF (UINT64_C(1) << 63)
#define MINOR_LIMIT (1u << 20)

/* The records of one CPU, or of one thread, come in order of time. */
struct file_ring {
	int cpu;
	int64_t whole_since_ns, last_ns; /* no record was lost between these */
	bool switched_out;
};

struct history_reader {
	const struct perf_recording *recording;
	const struct import_target *target;
	struct history_writer *writer;
	struct perf_images *images;
	GHashTable *rings, *jitdumps;
	GPtrArray *notes;
	struct jitdump_budget jitdump_budget;
	int64_t order;
	bool has_kcore, cpu_wide;
	uint64_t kernel_address, lost;
};

static struct file_ring *find_ring(struct history_reader *reader, int cpu)
{
	struct file_ring *ring = g_hash_table_lookup(reader->rings, GINT_TO_POINTER(cpu));

	if (!ring) {
		ring = g_new(struct file_ring, 1);
		*ring = (struct file_ring){ cpu, TIME_MIN, TIME_MIN, false };
		g_hash_table_insert(reader->rings, GINT_TO_POINTER(cpu), ring);
	}
	return ring;
}

static bool end_span(const struct history_reader *reader, struct file_ring *ring, GError **error)
{
	int64_t from_ns = ring->whole_since_ns;

	ring->whole_since_ns = TIME_MIN;
	ring->switched_out = false;
	return !reader->cpu_wide || ring->cpu < 0 || from_ns == TIME_MIN ||
	       history_add_switch_span(reader->writer, ring->cpu, from_ns, ring->last_ns, error);
}

static bool take_loss(struct history_reader *reader, struct file_ring *ring, int64_t at_ns,
		      uint64_t count, GError **error)
{
	struct change change = { .at_ns = at_ns, .since_ns = ring->last_ns, .kind = CHANGE_LOST };

	reader->lost += MIN(count, UINT32_MAX);
	return end_span(reader, ring, error) && history_add(reader->writer, &change, error);
}

static bool take_switch(struct history_reader *reader, struct file_ring *ring, bool cpu_wide,
			const struct sideband *sideband, GError **error)
{
	bool repeats = cpu_wide && !sideband->switch_out && ring->switched_out;

	if (reader->recording->ordinal_times)
		return true;
	if (cpu_wide) {
		reader->cpu_wide = true;
		ring->switched_out = sideband->switch_out;
	}
	return repeats || history_add_switch(reader->writer, ring->cpu, sideband->change.at_ns,
					     sideband->prev_tid, sideband->next_tid, error);
}

static bool take_jitdump(struct history_reader *reader, const struct sideband *map, GError **error)
{
	const struct perf_recording *recording = reader->recording;
	g_autofree char *own_path = g_canonicalize_filename(map->file.path, "/");
	g_autofree char *path =
		g_build_filename(reader->target->options.symfs ?: "/", own_path, NULL);
	AUTO_FD int fd = open_regular(path);
	bool dated = !recording->ordinal_times && map->change.at_ns != TIME_MIN;
	const struct jitdump_source source = {
		.fd = fd,
		.path = map->file.path,
		.pid = map->change.pid,
		.mapped_ns = dated ? map->change.at_ns : NO_TIME,
		.monotonic_offset_ns = NO_TIME,
		.counter = recording->has_clock && !recording->ordinal_times ? &recording->clock
									     : NULL,
	};
	AUTO(jitdump) struct jitdump *dump = NULL;
	g_autoptr(GError) cause = NULL;

	if (!g_hash_table_add(reader->jitdumps, g_strdup_printf("%d %s", source.pid, path)))
		return true;
	if (fd < 0)
		notes_add(
			reader->notes,
			"the jitdump %s is missing; put it at DIR%s and import again with --symfs DIR",
			source.path, own_path);
	else if (!(dump = jitdump_read(&source, &reader->jitdump_budget, &cause)))
		notes_add(reader->notes, "%s", cause->message);
	return !dump || jitdump_write(dump, reader->writer, reader->target->stage, error);
}

static bool take_map(struct history_reader *reader, enum sideband_type type, struct sideband *map,
		     GError **error)
{
	struct change *change = &map->change;

	if (type == SIDEBAND_MAP && sideband_is_jitdump(map->file.path))
		return take_jitdump(reader, map, error);
	if (change->pid == HISTORY_KERNEL) {
		/* A recorder that may not see kernel addresses gives 0 for them. */
		if (type == SIDEBAND_MAP && g_str_has_prefix(map->file.path, KERNEL_IMAGE_PATH))
			reader->kernel_address = change->start;
		change->start = MAX(change->start, KERNEL_HALF);
		change->offset = 0;
		if (reader->has_kcore && type == SIDEBAND_MAP)
			return true;
	}
	if (!map->file.executable)
		change->kind = CHANGE_DATA;
	if (change->start >= change->end ||
	    (!map->file.executable &&
	     (!reader->recording->has_spe || change->pid == HISTORY_KERNEL)))
		return true;
	if (map->file.path) {
		change->image = perf_images_find(reader->images, type, map, error);
		if (!change->image)
			return false;
	}
	return history_add(reader->writer, change, error);
}

/* The flag for a build id may be left over from another event's copy of the record, or set by
 * 'perf inject'. Where an id would start, a device has its small minor number.
 */
static enum sideband_type parse(const struct file_record *record, struct sideband *ret)
{
	struct sideband_layout layout = { record->attr->sample_type, record->attr->sample_id_all,
					  false };
	enum sideband_type type = sideband_parse(&layout, record->whole, record->whole->size, ret);
	uint32_t minor;

	memcpy(&minor, ret->file.build_id, sizeof(minor));
	layout.no_build_ids = type == SIDEBAND_MAP && !record->attr->build_id &&
			      record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID &&
			      (!ret->file.build_id_size || minor < MINOR_LIMIT);
	return layout.no_build_ids
		       ? sideband_parse(&layout, record->whole, record->whole->size, ret)
		       : type;
}

static bool is_about_guest(const struct file_record *record)
{
	unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;

	return mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
}

static bool take_sideband(struct history_reader *reader, const struct file_record *record,
			  struct file_ring *ring, int64_t at_ns, GError **error)
{
	struct sideband sideband;
	enum sideband_type type = parse(record, &sideband);

	sideband.change.at_ns = at_ns;
	switch (type) {
	case SIDEBAND_CHANGE:
		return history_add(reader->writer, &sideband.change, error);
	case SIDEBAND_MAP:
	case SIDEBAND_KSYMBOL:
		return is_about_guest(record) || take_map(reader, type, &sideband, error);
	case SIDEBAND_SWITCH:
		return take_switch(reader, ring, record->type == PERF_RECORD_SWITCH_CPU_WIDE,
				   &sideband, error);
	case SIDEBAND_LOST:
		return take_loss(reader, ring, at_ns, sideband.lost, error);
	case SIDEBAND_DAMAGED:
		return take_loss(reader, ring, at_ns, 1, error);
	default:
		return true;
	}
}

static bool take_record(void *context, struct file_record *record, GError **error)
{
	struct history_reader *reader = context;
	struct file_ring *ring;
	int64_t at_ns;

	reader->order++;
	if (record->type == RECORD_BUILD_ID)
		perf_images_add_build_id(reader->images, record->misc, record->body);
	if (!record->attr)
		return true;
	/* What the recorder itself writes, about things that were there before it, has time 0. */
	at_ns = reader->recording->ordinal_times ? reader->order : record->time ?: TIME_MIN;
	ring = find_ring(reader, record->cpu);
	if (!take_sideband(reader, record, ring, at_ns, error))
		return false;
	if (ring->whole_since_ns == TIME_MIN)
		ring->whole_since_ns = at_ns;
	ring->last_ns = MAX(ring->last_ns, at_ns);
	return true;
}

static bool finish(struct history_reader *reader, GError **error)
{
	struct change idle = { .at_ns = TIME_MIN, .kind = CHANGE_THREAD, .text = "swapper" };
	GHashTableIter rings;
	void *ring;

	g_hash_table_iter_init(&rings, reader->rings);
	while (g_hash_table_iter_next(&rings, NULL, &ring))
		if (!end_span(reader, ring, error))
			return false;
	return history_add(reader->writer, &idle, error);
}

bool perf_history_write(const struct perf_recording *recording, const struct kcore_copy *kcore,
			const struct import_target *target, GPtrArray *notes, GError **error)
{
	AUTO(history_writer) struct history_writer *writer = history_writer_new(target->raw);
	AUTO(perf_images) struct perf_images *images = perf_images_new(recording->file, writer);
	g_autoptr(GHashTable) rings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) jitdumps =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct history_reader reader = { recording, target,	    writer,
					 images,    rings,	    jitdumps,
					 notes,	    JITDUMP_BUDGET, .has_kcore = kcore };

	if (!perf_file_walk(recording->file, take_record, &reader, error) ||
	    !finish(&reader, error))
		return false;
	if (reader.lost)
		notes_add(
			notes,
			"%" PRIu64
			" records of threads and mappings were lost or damaged; a larger ring (perf record -m SIZE) may help",
			reader.lost);
	return !kcore ||
	       kcore_copy_write(kcore, reader.kernel_address, target->stage, writer, error);
}
