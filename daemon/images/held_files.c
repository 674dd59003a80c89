#include "daemon/images/held_files.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/base/units.h"
#include "common/store/content.h"

/* The tracker touches what is mapped more often than this. */
#define MAPPED_WITHIN_US (7 * G_USEC_PER_SEC)
/* Samples reach a minute back. */
#define PROTECTED_WITHIN_US (60 * G_USEC_PER_SEC + MAPPED_WITHIN_US)

struct held_file {
	char *name;
	unsigned holders;
	uint64_t space;
	bool charged;	    /* against the quota */
	bool present;	    /* atomic */
	int64_t touched_us; /* atomic */
};

/* The main loop takes the lock, so nobody waits for a disk under it. */
struct held_files {
	const char *pool;
	struct room *room;
	GMutex lock;
	GCond written;
	uint64_t quota;
	uint64_t charged, present; /* bytes; the first includes copies under way */
	GHashTable *files;
	GHashTable *writing; /* names */
	GArray *protections; /* their times, in order */
};

static void held_file_free(void *held_file)
{
	g_free(((struct held_file *)held_file)->name);
	g_free(held_file);
}

struct held_files *held_files_new(const struct store *store)
{
	struct held_files *held_files = g_new0(struct held_files, 1);

	held_files->pool = store->pool;
	held_files->room = room_new(store->path);
	held_files->files = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, held_file_free);
	held_files->writing = g_hash_table_new(g_str_hash, g_str_equal);
	held_files->protections = g_array_new(false, false, sizeof(int64_t));
	g_mutex_init(&held_files->lock);
	g_cond_init(&held_files->written);
	return held_files;
}

void held_files_free(struct held_files *held_files)
{
	if (!held_files)
		return;
	room_free(held_files->room);
	g_hash_table_unref(held_files->files);
	g_hash_table_unref(held_files->writing);
	g_array_unref(held_files->protections);
	g_cond_clear(&held_files->written);
	g_mutex_clear(&held_files->lock);
	g_free(held_files);
}

struct room *held_files_room(const struct held_files *held_files)
{
	return held_files->room;
}

void held_files_set_quota(struct held_files *held_files, uint64_t quota)
{
	HOLD(&held_files->lock);

	held_files->quota = quota;
}

uint64_t held_files_size(struct held_files *held_files)
{
	HOLD(&held_files->lock);

	return held_files->charged;
}

const char *held_file_name(const struct held_file *held_file)
{
	return held_file->name;
}

bool held_file_is_present(const struct held_file *held_file)
{
	return held_file && __atomic_load_n(&held_file->present, __ATOMIC_RELAXED);
}

void held_file_touch(struct held_file *held_file)
{
	__atomic_store_n(&held_file->touched_us, g_get_monotonic_time(), __ATOMIC_RELAXED);
}

/* For room_take(). */
static uint64_t copies_beside(struct held_files *held_files, enum copy_purpose purpose)
{
	HOLD(&held_files->lock);

	if (purpose == COPY_FOR_SESSION)
		return 0;
	return purpose == COPY_FOR_HISTORY ? held_files->present : UINT64_MAX;
}

static bool is_within_quota(const struct held_files *held_files, uint64_t space, uint64_t beside,
			    enum copy_purpose purpose, GError **error)
{
	if (held_files->quota &&
	    (purpose == COPY_FOR_SESSION ||
	     (space <= held_files->quota && beside <= held_files->quota - space)))
		return true;
	set_error(error, EDQUOT, "its %s did not fit in history.image_quota",
		  format_size(space).text);
	return false;
}

bool held_files_may_take(struct held_files *held_files, uint64_t space, enum copy_purpose purpose)
{
	const uint64_t beside = copies_beside(held_files, purpose);
	HOLD(&held_files->lock);

	return is_within_quota(held_files, space, held_files->charged, purpose, NULL) &&
	       room_may_have(held_files->room, space, beside);
}

bool held_files_check_quota(struct held_files *held_files, uint64_t space,
			    enum copy_purpose purpose, GError **error)
{
	HOLD(&held_files->lock);

	return is_within_quota(held_files, space, 0, purpose, error);
}

static void set_present(struct held_files *held_files, struct held_file *held_file, bool present)
{
	held_files->present -= held_file->present ? held_file->space : 0;
	held_files->present += present ? held_file->space : 0;
	__atomic_store_n(&held_file->present, present, __ATOMIC_RELAXED);
	if (!present && held_file->charged) {
		held_files->charged -= held_file->space;
		held_file->charged = false;
	}
}

static bool write_content(struct held_files *held_files, const struct original *original,
			  int *ret_pin, GError **error)
{
	struct room_figures figures;
	g_autofree char *name = NULL;

	if (original->bytes)
		return content_write(held_files->pool, original->name, original->bytes,
				     original->size, ret_pin, error);
	if (room_read(held_files->room, &figures, error))
		name = content_copy(held_files->pool, original->fd,
				    (struct content_limits){ original->size, figures.keep_free },
				    ret_pin, error);
	if (!name || strcmp(name, original->name) == 0)
		return name;
	close_fd(ret_pin);
	content_discard(held_files->pool, name, held_files_contain, held_files);
	set_error(error, ESTALE, "it was overwritten before it could be copied");
	return false;
}

static bool provide_alone(struct held_files *held_files, const struct original *original,
			  enum copy_purpose purpose, int *ret_pin, GError **error)
{
	bool written;

	if (content_find(held_files->pool, original->name, ret_pin))
		return true;
	if (!room_take(held_files->room, original->space, copies_beside(held_files, purpose),
		       error))
		return false;
	written = write_content(held_files, original, ret_pin, error);
	room_settle(held_files->room, original->space, written);
	return written;
}

/* Two threads do not write the same bytes. One that reads a file may be stuck, and is not waited
 * for.
 */
static bool provide(struct held_files *held_files, const struct original *original,
		    enum copy_purpose purpose, int *ret_pin, GError **error)
{
	bool provided;

	if (!original->bytes)
		return provide_alone(held_files, original, purpose, ret_pin, error);
	g_mutex_lock(&held_files->lock);
	while (g_hash_table_contains(held_files->writing, original->name))
		g_cond_wait(&held_files->written, &held_files->lock);
	g_hash_table_add(held_files->writing, (char *)original->name);
	g_mutex_unlock(&held_files->lock);

	provided = provide_alone(held_files, original, purpose, ret_pin, error);

	g_mutex_lock(&held_files->lock);
	g_hash_table_remove(held_files->writing, original->name);
	g_cond_broadcast(&held_files->written);
	g_mutex_unlock(&held_files->lock);
	return provided;
}

static struct held_file *hold(struct held_files *held_files, const struct original *original)
{
	HOLD(&held_files->lock);
	struct held_file *held_file = g_hash_table_lookup(held_files->files, original->name);

	if (!held_file) {
		held_file = g_new(struct held_file, 1);
		*held_file =
			(struct held_file){ g_strdup(original->name), .space = original->space };
		g_hash_table_insert(held_files->files, held_file->name, held_file);
	}
	held_file->holders++;
	held_file_touch(held_file);
	return held_file;
}

static bool charge(struct held_files *held_files, struct held_file *held_file,
		   enum copy_purpose purpose, GError **error)
{
	HOLD(&held_files->lock);

	if (purpose == COPY_FOR_SESSION || held_file->charged)
		return true;
	if (!is_within_quota(held_files, held_file->space, held_files->charged, purpose, error))
		return false;
	held_files->charged += held_file->space;
	held_file->charged = true;
	return true;
}

static bool pool_has(const struct held_files *held_files, const char *name)
{
	g_autofree char *path = g_build_filename(held_files->pool, name, NULL);

	return access(path, F_OK) == 0 || errno != ENOENT;
}

struct held_file *held_files_add(struct held_files *held_files, const struct original *original,
				 enum copy_purpose purpose, GError **error)
{
	struct held_file *held_file = hold(held_files, original);
	AUTO_FD int pin = -1;
	bool present;

	if (!charge(held_files, held_file, purpose, error)) {
		held_files_release(held_files, held_file);
		return NULL;
	}
	present = (held_file_is_present(held_file) && pool_has(held_files, original->name)) ||
		  provide(held_files, original, purpose, &pin, error);
	g_mutex_lock(&held_files->lock);
	set_present(held_files, held_file, present);
	g_mutex_unlock(&held_files->lock);
	if (!present)
		held_files_release(held_files, g_steal_pointer(&held_file));
	return held_file;
}

static struct original original_of(const char *name, const void *data, size_t size)
{
	return (struct original){ name, size, content_space(data, size), data ?: "", -1 };
}

struct held_file *held_files_add_bytes(struct held_files *held_files, const void *data, size_t size,
				       GError **error)
{
	g_autofree char *name = content_name(data, size);
	const struct original original = original_of(name, data, size);

	return held_files_add(held_files, &original, COPY_FOR_SESSION, error);
}

char *held_files_add_unheld(void *held_files, const void *data, size_t size, int *ret_pin,
			    GError **error)
{
	g_autofree char *name = content_name(data, size);
	const struct original original = original_of(name, data, size);

	return provide(held_files, &original, COPY_FOR_SESSION, ret_pin, error)
		       ? g_steal_pointer(&name)
		       : NULL;
}

void held_files_release(struct held_files *held_files, struct held_file *held_file)
{
	bool was_present;

	g_mutex_lock(&held_files->lock);
	if (!held_file || --held_file->holders) {
		g_mutex_unlock(&held_files->lock);
		return;
	}
	was_present = held_file->present;
	set_present(held_files, held_file, false);
	g_hash_table_steal(held_files->files, held_file->name);
	g_mutex_unlock(&held_files->lock);
	if (was_present &&
	    content_discard(held_files->pool, held_file->name, held_files_contain, held_files))
		room_account(held_files->room, -(int64_t)held_file->space);
	held_file_free(held_file);
}

int64_t held_files_protect(struct held_files *held_files)
{
	HOLD(&held_files->lock);
	const int64_t now_us = g_get_monotonic_time();

	g_array_append_vals(held_files->protections, &now_us, 1);
	return now_us;
}

void held_files_unprotect(struct held_files *held_files, int64_t protection)
{
	HOLD(&held_files->lock);
	unsigned index = 0;

	while (g_array_index(held_files->protections, int64_t, index) != protection)
		index++;
	g_array_remove_index(held_files->protections, index);
	room_forget_refusals(held_files->room);
}

bool held_files_contain(void *context, const char *name)
{
	struct held_files *held_files = context;
	HOLD(&held_files->lock);

	return held_file_is_present(g_hash_table_lookup(held_files->files, name));
}

static void eviction_clear(void *eviction)
{
	g_free(((struct eviction *)eviction)->name);
}

static GArray *list_present(struct held_files *held_files, bool unprotected)
{
	GArray *list = g_array_new(false, false, sizeof(struct eviction));
	const int64_t mapped_us = g_get_monotonic_time() - MAPPED_WITHIN_US;
	HOLD(&held_files->lock);
	const int64_t protected_us =
		unprotected && held_files->protections->len
			? g_array_index(held_files->protections, int64_t, 0) - PROTECTED_WITHIN_US
			: INT64_MAX;
	GHashTableIter each;
	void *value;

	g_array_set_clear_func(list, eviction_clear);
	g_hash_table_iter_init(&each, held_files->files);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct held_file *held_file = value;
		const int64_t touched_us =
			__atomic_load_n(&held_file->touched_us, __ATOMIC_RELAXED);

		if (held_file->present && touched_us < protected_us)
			g_array_append_vals(list,
					    &(struct eviction){ g_strdup(held_file->name),
								touched_us > mapped_us,
								touched_us },
					    1);
	}
	return list;
}

static void note_absence(struct held_files *held_files, const char *name)
{
	HOLD(&held_files->lock);
	struct held_file *held_file = g_hash_table_lookup(held_files->files, name);

	if (held_file)
		set_present(held_files, held_file, false);
}

bool held_files_verify(struct held_files *held_files)
{
	g_autoptr(GArray) present = list_present(held_files, false);
	bool lost = false;

	for (unsigned i = 0; i < present->len; i++) {
		const char *name = g_array_index(present, struct eviction, i).name;

		if (!pool_has(held_files, name)) {
			note_absence(held_files, name);
			lost = true;
		}
	}
	return lost;
}

static int compare_evictions(const void *a, const void *b)
{
	return COMPARE(((const struct eviction *)a)->touched_us,
		       ((const struct eviction *)b)->touched_us);
}

GArray *held_files_list_evictions(struct held_files *held_files)
{
	GArray *list = list_present(held_files, true);

	g_array_sort(list, compare_evictions);
	return list;
}

bool held_files_evict(struct held_files *held_files, const char *name)
{
	if (!content_discard(held_files->pool, name, NULL, NULL))
		return false;
	note_absence(held_files, name);
	return true;
}
