/* The file is one that is still mapped beside the copy, and the bytes tell at which offset. A copy
 * that can be written to may change, so it stays generated code.
 */
#include "daemon/tracker/moved_text.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "daemon/runtime/guarded_call.h"
#include "daemon/runtime/proc.h"

#define BLOCK (4 * KIB)
/* Of a larger copy so many are compared, evenly spread: each of a server's processes has it. */
#define MAX_BLOCKS 256

struct moved_search {
	int tid;
	GArray *found;
};

bool may_hold_moved_text(const struct sideband_file *file)
{
	return sideband_is_anonymous(file) || g_str_has_suffix(file->path, " (deleted)");
}

/* A mapping has zeros past its file's end. The first block must show more than zeros. */
static bool same_block(int memory, uint64_t address, int file, uint64_t offset, bool is_first)
{
	static const uint8_t zeros[BLOCK];
	uint8_t copy[BLOCK], original[BLOCK] = { 0 };

	return pread(file, original, BLOCK, (off_t)offset) >= 0 &&
	       !(is_first && memcmp(original, zeros, BLOCK) == 0) &&
	       pread(memory, copy, BLOCK, (off_t)address) == BLOCK &&
	       memcmp(copy, original, BLOCK) == 0;
}

static bool is_copy_of(int memory, const struct maps_entry *copy, int file, uint64_t offset)
{
	const uint64_t blocks = (copy->end - copy->start) / BLOCK, count = MIN(blocks, MAX_BLOCKS);

	for (uint64_t i = 0; i < count; i++) {
		const uint64_t at = i ? i * (blocks - 1) / (count - 1) * BLOCK : 0;

		if (!same_block(memory, copy->start + at, file, offset + at, !i))
			return false;
	}
	return true;
}

/* A file of sysfs may act on being read. */
static int open_mapped(int tid, const struct maps_entry *entry)
{
	g_autofree char *name =
		g_strdup_printf("map_files/%" PRIx64 "-%" PRIx64, entry->start, entry->end);
	AUTO_FD int path = proc_open(tid, name, O_PATH);
	struct statfs filesystem;

	if (fstatfs(path, &filesystem) < 0 || filesystem.f_type == SYSFS_MAGIC ||
	    filesystem.f_type == PROC_SUPER_MAGIC)
		return -1;
	return reopen_regular(path);
}

static bool is_file_beside(const struct maps_entry *entry, const struct maps_entry *copy)
{
	const uint64_t distance =
		entry->start < copy->start ? copy->start - entry->end : entry->start - copy->end;

	return entry->file.inode && !sideband_is_anonymous(&entry->file) &&
	       distance <= MOVED_TEXT_REACH;
}

/* Segments lie as far apart as in the file; or closer in the file, where two may share a page. */
static bool add_if_copy(struct moved_search *search, const struct maps_entry *copy,
			const struct maps_entry *beside)
{
	const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	const bool is_before = beside->start < copy->start;
	const uint64_t adjoining = is_before ? beside->offset + (beside->end - beside->start)
					     : beside->offset - (copy->end - copy->start);
	const uint64_t offsets[] = { beside->offset + (copy->start - beside->start), adjoining,
				     is_before ? adjoining - page : adjoining + page, 0 };
	AUTO_FD int file = is_file_beside(beside, copy) ? open_mapped(search->tid, beside) : -1;
	AUTO_FD int memory = file < 0 ? -1 : proc_open(search->tid, "mem", O_RDONLY);

	for (size_t i = 0; memory >= 0 && i < G_N_ELEMENTS(offsets); i++) {
		struct maps_entry moved = { copy->start, copy->end, offsets[i], beside->file,
					    .is_moved = true };

		if (!is_copy_of(memory, copy, file, offsets[i]))
			continue;
		moved.file.path = g_strdup(moved.file.path);
		moved.file.executable = true;
		g_array_append_val(search->found, moved);
		return true;
	}
	return false;
}

/* As the text of a library that was upgraded is. */
static bool is_part_of(const struct maps_entry *entry, const struct maps_entry *beside)
{
	return beside && entry->file.inode && entry->file.inode == beside->file.inode;
}

static void search_maps(void *context)
{
	struct moved_search *search = context;
	g_autoptr(GArray) entries = maps_read(search->tid, false);

	descriptors_detach(-1);
	for (unsigned i = 0; i < entries->len; i++) {
		const struct maps_entry *entry = &g_array_index(entries, struct maps_entry, i);
		const struct maps_entry *before = i ? entry - 1 : NULL;
		const struct maps_entry *after = i + 1 < entries->len ? entry + 1 : NULL;

		if (!entry->file.executable || entry->is_writable ||
		    !may_hold_moved_text(&entry->file) || is_part_of(entry, before) ||
		    is_part_of(entry, after))
			continue;
		if (!(before && add_if_copy(search, entry, before)) && after)
			add_if_copy(search, entry, after);
	}
}

static void moved_search_free(void *context)
{
	g_autofree struct moved_search *search = context;

	g_array_unref(search->found);
}

GArray *moved_text_find(int tid)
{
	g_autofree char *subject = g_strdup_printf("moved text of %d", tid);
	struct moved_search *search = g_new(struct moved_search, 1);
	GArray *found;

	*search = (struct moved_search){ tid, maps_new() };
	if (!guarded_call_run(
		    (struct guarded_call){ search_maps, moved_search_free, search, subject, 0 }))
		return NULL;
	found = g_array_ref(search->found);
	moved_search_free(search);
	return found;
}
