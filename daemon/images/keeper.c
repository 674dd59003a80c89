#include "daemon/images/keeper.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "daemon/tracker/maps.h"

#define DELETED " (deleted)"

static unsigned hash_file(const void *key)
{
	const struct sideband_file *file = key;
	unsigned id;

	memcpy(&id, file->build_id, sizeof(id));
	return id || file->inode ? id ^ (unsigned)(file->inode * 31 + file->generation)
				 : g_str_hash(file->path);
}

static int same_file(const void *a, const void *b)
{
	const struct sideband_file *left = a, *right = b;

	return left->inode == right->inode && left->device == right->device &&
	       left->generation == right->generation &&
	       left->build_id_size == right->build_id_size &&
	       memcmp(left->build_id, right->build_id, left->build_id_size) == 0 &&
	       strcmp(left->path, right->path) == 0;
}

static void image_free(void *data)
{
	struct tracked_image *image = data;

	g_free((char *)image->file.path);
	g_free(image->content);
	g_free(image->missing);
	g_free(image->build_id);
	g_bytes_unref(image->code);
	g_free(image);
}

static uint64_t own_vdso_size(void)
{
	g_autoptr(GArray) entries = maps_read(getpid(), true);

	for (unsigned i = 0; i < entries->len; i++) {
		const struct maps_entry *entry = &g_array_index(entries, struct maps_entry, i);

		if (strcmp(entry->file.path, "[vdso]") == 0)
			return entry->end - entry->start;
	}
	return 0;
}

struct keeper *keeper_new(const struct store *store, const struct perf_clock *clock, GError **error)
{
	struct watches *watches = watches_new(error);
	struct keeper *keeper;

	if (!watches)
		return NULL;
	keeper = g_new0(struct keeper, 1);
	keeper->watches = watches;
	keeper->held_files = held_files_new(store);
	keeper->copier = copier_new(keeper->held_files, watches, clock);
	keeper->current = g_hash_table_new(hash_file, same_file);
	keeper->images = g_ptr_array_new_with_free_func(image_free);
	keeper->vdso_size = own_vdso_size();
	return keeper;
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	copier_free(keeper->copier);
	g_hash_table_unref(keeper->current);
	g_ptr_array_unref(keeper->images);
	held_files_free(keeper->held_files);
	watches_free(keeper->watches);
	g_free(keeper);
}

static struct tracked_image *add_image(struct keeper *keeper, enum image_kind kind,
				       const struct sideband_file *file,
				       const struct sighting *sighting)
{
	struct tracked_image *image = g_new0(struct tracked_image, 1);

	image->handle.users = 1;
	image->kind = kind;
	image->file = *file;
	image->file.path = g_strdup(file->path);
	image->sighting = *sighting;
	image->scanned = sighting->scanned;
	image->expires_ns = TIME_MAX;
	g_ptr_array_add(keeper->images, image);
	return image;
}

static bool is_current(const struct tracked_image *image, int64_t at_ns)
{
	const struct file_watch *watch = image_watch(image);

	return at_ns < __atomic_load_n(&image->expires_ns, __ATOMIC_RELAXED) &&
	       !(watch && __atomic_load_n(&watch->disturbed, __ATOMIC_RELAXED));
}

static const char *why_not_copied(const struct tracked_image *image)
{
	if (image->kind == KIND_ANONYMOUS)
		return "its process wrote this code, and it was gone or beyond history.max_jit_size when the snapshot looked";
	if (image->kind == KIND_JITDUMP)
		return "it is a runtime's log of its code";
	if (image->kind == KIND_FILE && (image->file.path[0] != '/' || image->file.path[1] == '/'))
		return "the kernel names no file for it";
	return NULL;
}

static enum image_kind kind_of(const struct sideband_file *file)
{
	if (sideband_is_anonymous(file))
		return KIND_ANONYMOUS;
	if (sideband_is_jitdump(file->path))
		return KIND_JITDUMP;
	return strcmp(file->path, "[vdso]") == 0 ? KIND_VDSO : KIND_FILE;
}

/* Takes the mark off a deleted file's path, in @buffer, and names a 32-bit process's vdso apart. */
static void normalize(const struct keeper *keeper, struct sideband_file *file,
		      struct sighting *sighting, char buffer[PATH_MAX])
{
	size_t length = strlen(file->path);

	if (length > strlen(DELETED) &&
	    strcmp(file->path + length - strlen(DELETED), DELETED) == 0) {
		g_strlcpy(buffer, file->path, MIN(length - strlen(DELETED) + 1, PATH_MAX));
		file->path = buffer;
		sighting->deleted = true;
	} else if (strcmp(file->path, "[vdso]") == 0 &&
		   (sighting->end <= UINT32_MAX ||
		    sighting->end - sighting->start != keeper->vdso_size)) {
		file->path = "[vdso32]";
	} else if (!length) {
		file->path = "//anon";
	}
}

struct tracked_image *keeper_find(struct keeper *keeper, const struct sideband_file *mapped,
				  struct sighting sighting, bool *ret_new)
{
	struct sideband_file file = *mapped;
	char path[PATH_MAX];
	struct tracked_image *image;

	normalize(keeper, &file, &sighting, path);
	image = g_hash_table_lookup(keeper->current, &file);
	*ret_new =
		!image || image->file.shared != file.shared || !is_current(image, sighting.at_ns);
	if (!*ret_new) {
		if (!image_is_settled(image))
			copier_add_sighting(keeper->copier, image, &sighting);
		image_hold(&image->handle);
		copier_retry(keeper->copier, image, &sighting, COPY_FOR_HISTORY);
		return image;
	}
	image = add_image(keeper, kind_of(&file), &file, &sighting);
	g_hash_table_replace(keeper->current, &image->file, image);
	image->missing = g_strdup(why_not_copied(image));
	image->settled = image->missing;
	if (!image->settled)
		copier_add(keeper->copier, image);
	return image;
}

struct tracked_image *keeper_add_bpf(struct keeper *keeper, const char *name,
				     const struct sighting *sighting)
{
	struct sideband_file file = { .path = name };
	struct tracked_image *image = add_image(keeper, KIND_BPF, &file, sighting);

	copier_add(keeper->copier, image);
	return image;
}

bool keeper_collect(struct keeper *keeper)
{
	bool released = false;

	for (unsigned i = keeper->images->len; i--;) {
		struct tracked_image *image = keeper->images->pdata[i];

		if (g_atomic_int_get(&image->handle.users))
			continue;
		if (g_hash_table_lookup(keeper->current, &image->file) == image)
			g_hash_table_remove(keeper->current, &image->file);
		released |= image->held_file != NULL;
		if (image->held_file)
			copier_discard(keeper->copier, image->held_file);
		watches_release(keeper->watches, image->watch);
		g_ptr_array_remove_index_fast(keeper->images, i);
	}
	return released;
}

/* Files that nothing maps would take the room that a running program waits for. */
bool keeper_review(struct keeper *keeper, const struct state *state)
{
	g_autoptr(GHashTable) mapped = g_hash_table_new(NULL, NULL);
	bool running_lack = false, others_lack = false;
	GHashTableIter each;
	void *value;

	g_hash_table_iter_init(&each, state->processes);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct process *process = value;

		SPACE_FOR_EACH(mapping, process->running.length ? process->now.maps : NULL) {
			const struct sighting sighting = image_sighting_in(mapping, process);

			if (g_hash_table_add(mapped, mapping->image))
				running_lack |= copier_retry(keeper->copier, image_of(mapping),
							     &sighting, COPY_FOR_HISTORY);
		}
	}
	for (unsigned i = 0; !running_lack && i < keeper->images->len; i++)
		if (!g_hash_table_contains(mapped, keeper->images->pdata[i]))
			others_lack |= copier_retry(keeper->copier, keeper->images->pdata[i], NULL,
						    COPY_FOR_LATER);
	return running_lack || others_lack;
}

unsigned keeper_count_missing(const struct keeper *keeper)
{
	unsigned count = 0;

	for (unsigned i = 0; i < keeper->images->len; i++) {
		const struct tracked_image *image = keeper->images->pdata[i];

		count += image->kind == KIND_FILE && image->file.path[0] == '/' &&
			 image_is_settled(image) && !copier_has_copy(keeper->copier, image);
	}
	return count;
}
