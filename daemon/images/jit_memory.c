#include "daemon/images/jit_memory.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/images/image.h"
#include "daemon/runtime/guarded_call.h"
#include "daemon/runtime/proc.h"
#include "daemon/tracker/maps.h"

/* Runtimes reserve far more than they use. Unused pages part two pieces only if this many. */
#define LONGEST_HOLE 64
#define PAGEMAP_BATCH 4096
#define PAGE_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

struct memory_range {
	uint64_t start, end;
	char *path;
};

struct memory_reading {
	struct jit_memory *memory;
	const char *path;
	int mem, pagemap;
	unsigned next_range;
};

static void range_clear(void *range)
{
	g_free(((struct memory_range *)range)->path);
}

static void piece_clear(void *data)
{
	struct jit_piece *piece = data;

	g_free(piece->path);
	g_bytes_unref(piece->bytes);
}

/* A stack holds secrets, and hardly ever code. */
static bool is_jit(const struct mapping *mapping)
{
	return image_of(mapping)->kind == KIND_ANONYMOUS &&
	       !g_str_has_prefix(image_of(mapping)->file.path, "[stack");
}

struct jit_memory *jit_memory_new(int tid, const struct space *maps, uint64_t budget,
				  unsigned max_pieces)
{
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct memory_range));
	struct jit_memory *memory;

	g_array_set_clear_func(ranges, range_clear);
	SPACE_FOR_EACH(mapping, maps) {
		if (is_jit(mapping)) {
			struct memory_range range = { mapping->start, mapping->end,
						      g_strdup(image_of(mapping)->file.path) };

			g_array_append_val(ranges, range);
		}
	}
	if (!ranges->len)
		return NULL;
	memory = g_new(struct jit_memory, 1);
	*memory = (struct jit_memory){ tid, g_steal_pointer(&ranges), budget, max_pieces,
				       .pieces = g_array_new(false, false,
							     sizeof(struct jit_piece)) };
	g_array_set_clear_func(memory->pieces, piece_clear);
	return memory;
}

void jit_memory_free(void *context)
{
	struct jit_memory *memory = context;

	g_array_unref(memory->ranges);
	g_array_unref(memory->pieces);
	g_free(memory);
}

static GBytes *read_bytes(int fd, uint64_t offset, size_t size)
{
	g_autofree void *bytes = g_malloc(size);
	ssize_t n = pread(fd, bytes, size, (off_t)offset);

	return n > 0 ? g_bytes_new_take(g_steal_pointer(&bytes), (size_t)n) : NULL;
}

static void read_piece(struct memory_reading *reading, uint64_t start, uint64_t end)
{
	struct jit_memory *memory = reading->memory;
	uint64_t size =
		memory->pieces->len < memory->max_pieces ? MIN(end - start, memory->budget) : 0;
	struct jit_piece piece = { NULL, start,
				   size ? read_bytes(reading->mem, start, size) : NULL };

	memory->over_budget |= size < end - start;
	if (!piece.bytes)
		return;
	piece.path = g_strdup(reading->path);
	memory->budget -= g_bytes_get_size(piece.bytes);
	g_array_append_val(memory->pieces, piece);
}

static void read_used_pages(struct memory_reading *reading, uint64_t start, uint64_t end)
{
	const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	g_autofree uint64_t *entries = g_new(uint64_t, PAGEMAP_BATCH);
	uint64_t from = 0, until = 0;

	while (start < end && reading->memory->budget) {
		size_t wanted = MIN((end - start) / page, PAGEMAP_BATCH) * sizeof(*entries);
		ssize_t n = pread(reading->pagemap, entries, wanted,
				  (off_t)(start / page * sizeof(*entries)));

		if (n <= 0)
			break;
		for (size_t i = 0; i < (size_t)n / sizeof(*entries); i++, start += page) {
			if (!(entries[i] & PAGE_PRESENT_OR_SWAPPED))
				continue;
			if (!until || start - until > LONGEST_HOLE * page) {
				read_piece(reading, from, until);
				from = start;
			}
			until = start + page;
		}
	}
	read_piece(reading, from, until);
}

/* What of @entry was ever executable. It need not be now: runtimes flip that to write. */
static void read_entry(struct memory_reading *reading, const struct maps_entry *entry)
{
	const GArray *ranges = reading->memory->ranges;
	uint64_t from = 0, until = 0;

	for (unsigned i = reading->next_range; i < ranges->len; i++) {
		const struct memory_range *range = &g_array_index(ranges, struct memory_range, i);

		if (range->start >= entry->end)
			break;
		reading->next_range = i;
		if (range->end <= entry->start)
			continue;
		if (range->start != until) {
			read_used_pages(reading, from, until);
			from = MAX(range->start, entry->start);
		}
		until = MIN(range->end, entry->end);
		reading->path = range->path;
	}
	read_used_pages(reading, from, until);
}

void jit_memory_read(void *context)
{
	struct jit_memory *memory = context;
	AUTO_FD int mem = proc_open(memory->tid, "mem", O_RDONLY);
	AUTO_FD int pagemap = proc_open(memory->tid, "pagemap", O_RDONLY);
	g_autoptr(GArray) entries = maps_read(memory->tid, false);
	struct memory_reading reading = { memory, NULL, mem, pagemap, 0 };

	for (unsigned i = 0; i < entries->len; i++) {
		const struct maps_entry *entry = &g_array_index(entries, struct maps_entry, i);

		if (sideband_is_anonymous(&entry->file))
			read_entry(&reading, entry);
	}
}

/* Neither a link nor a mount may give another file this name. */
static int open_perf_map(int tid)
{
	g_autofree char *name = g_strdup_printf("perf-%d.map", proc_status_number(tid, "NStgid"));
	AUTO_FD int root = proc_open(tid, "root", O_PATH);
	AUTO_FD int directory = root < 0 ? -1 : open_in_root(root, "/tmp", 0);
	AUTO_FD int found = directory < 0 ? -1 : open_in_root(directory, name, RESOLVE_NO_XDEV);

	return reopen_regular(found);
}

/* Such a file is of an earlier process with the same pid, as in a container that was restarted. The
 * slack is for the coarse times of files.
 */
static bool is_older_than_process(const struct stat *status, int tid)
{
	const int64_t age_ns = proc_age_ns(proc_status_number(tid, "Tgid"));

	return age_ns >= 0 && status->st_mtime + 2 < (g_get_real_time() * 1000 - age_ns) / NS_PER_S;
}

/* /tmp is open to all, so the file must be that of the process's user, or root's. */
void perf_map_read(void *context)
{
	struct perf_map *map = context;
	AUTO_FD int fd = -1;
	struct stat status;

	descriptors_detach(-1);
	fd = open_perf_map(map->tid);
	if (fd < 0 || fstat(fd, &status) < 0 || status.st_nlink > 1 ||
	    is_older_than_process(&status, map->tid) ||
	    (status.st_uid && status.st_uid != (uid_t)proc_status_number(map->tid, "Uid")))
		return;
	map->cut = (uint64_t)status.st_size > map->max_size;
	map->bytes = read_bytes(fd, 0, MIN((uint64_t)status.st_size, map->max_size));
}

void perf_map_free(void *map)
{
	g_bytes_unref(((struct perf_map *)map)->bytes);
	g_free(map);
}
