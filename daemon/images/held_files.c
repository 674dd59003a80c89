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

struct holding {
	char *name;
	unsigned holders;
	uint64_t space;
	bool charged;	    /* against the quota */
	bool present;	    /* atomic */
	int64_t touched_us; /* atomic */
};

/* The main loop takes the lock, so nobody waits for a disk under it. */
struct holdings {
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

static void holding_free(void *holding)
{
	g_free(((struct holding *)holding)->name);
	g_free(holding);
}

struct holdings *holdings_new(const struct store *store)
{
	struct holdings *holdings = g_new0(struct holdings, 1);

	holdings->pool = store->pool;
	holdings->room = room_new(store->path);
	holdings->files = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, holding_free);
	holdings->writing = g_hash_table_new(g_str_hash, g_str_equal);
	holdings->protections = g_array_new(false, false, sizeof(int64_t));
	g_mutex_init(&holdings->lock);
	g_cond_init(&holdings->written);
	return holdings;
}

void holdings_free(struct holdings *holdings)
{
	if (!holdings)
		return;
	room_free(holdings->room);
	g_hash_table_unref(holdings->files);
	g_hash_table_unref(holdings->writing);
	g_array_unref(holdings->protections);
	g_cond_clear(&holdings->written);
	g_mutex_clear(&holdings->lock);
	g_free(holdings);
}

struct room *holdings_room(const struct holdings *holdings)
{
	return holdings->room;
}

void holdings_set_quota(struct holdings *holdings, uint64_t quota)
{
	HOLD(&holdings->lock);

	holdings->quota = quota;
}

uint64_t holdings_size(struct holdings *holdings)
{
	HOLD(&holdings->lock);

	return holdings->charged;
}

const char *holding_name(const struct holding *holding)
{
	return holding->name;
}

bool holding_is_present(const struct holding *holding)
{
	return holding && __atomic_load_n(&holding->present, __ATOMIC_RELAXED);
}

void holding_touch(struct holding *holding)
{
	__atomic_store_n(&holding->touched_us, g_get_monotonic_time(), __ATOMIC_RELAXED);
}

/* For room_take(). */
static uint64_t copies_beside(struct holdings *holdings, enum copy_purpose purpose)
{
	HOLD(&holdings->lock);

	if (purpose == COPY_FOR_SESSION)
		return 0;
	return purpose == COPY_FOR_HISTORY ? holdings->present : UINT64_MAX;
}

static bool is_within_quota(const struct holdings *holdings, uint64_t space, uint64_t beside,
			    enum copy_purpose purpose, GError **error)
{
	if (holdings->quota && (purpose == COPY_FOR_SESSION ||
				(space <= holdings->quota && beside <= holdings->quota - space)))
		return true;
	set_error(error, EDQUOT, "its %s did not fit in history.image_quota",
		  format_size(space).text);
	return false;
}

bool holdings_may_take(struct holdings *holdings, uint64_t space, enum copy_purpose purpose)
{
	const uint64_t beside = copies_beside(holdings, purpose);
	HOLD(&holdings->lock);

	return is_within_quota(holdings, space, holdings->charged, purpose, NULL) &&
	       room_may_have(holdings->room, space, beside);
}

bool holdings_check_quota(struct holdings *holdings, uint64_t space, enum copy_purpose purpose,
			  GError **error)
{
	HOLD(&holdings->lock);

	return is_within_quota(holdings, space, 0, purpose, error);
}

static void set_present(struct holdings *holdings, struct holding *holding, bool present)
{
	holdings->present -= holding->present ? holding->space : 0;
	holdings->present += present ? holding->space : 0;
	__atomic_store_n(&holding->present, present, __ATOMIC_RELAXED);
	if (!present && holding->charged) {
		holdings->charged -= holding->space;
		holding->charged = false;
	}
}

static bool write_content(struct holdings *holdings, const struct original *original, int *ret_pin,
			  GError **error)
{
	struct room_figures figures;
	g_autofree char *name = NULL;

	if (original->bytes)
		return content_write(holdings->pool, original->name, original->bytes,
				     original->size, ret_pin, error);
	if (room_read(holdings->room, &figures, error))
		name = content_copy(holdings->pool, original->fd,
				    (struct content_limits){ original->size, figures.keep_free },
				    ret_pin, error);
	if (!name || strcmp(name, original->name) == 0)
		return name;
	close_fd(ret_pin);
	content_discard(holdings->pool, name, holdings_contain, holdings);
	set_error(error, ESTALE, "it was overwritten before it could be copied");
	return false;
}

static bool provide_alone(struct holdings *holdings, const struct original *original,
			  enum copy_purpose purpose, int *ret_pin, GError **error)
{
	bool written;

	if (content_find(holdings->pool, original->name, ret_pin))
		return true;
	if (!room_take(holdings->room, original->space, copies_beside(holdings, purpose), error))
		return false;
	written = write_content(holdings, original, ret_pin, error);
	room_settle(holdings->room, original->space, written);
	return written;
}

/* Two threads do not write the same bytes. One that reads a file may be stuck, and is not waited
 * for.
 */
static bool provide(struct holdings *holdings, const struct original *original,
		    enum copy_purpose purpose, int *ret_pin, GError **error)
{
	bool provided;

	if (!original->bytes)
		return provide_alone(holdings, original, purpose, ret_pin, error);
	g_mutex_lock(&holdings->lock);
	while (g_hash_table_contains(holdings->writing, original->name))
		g_cond_wait(&holdings->written, &holdings->lock);
	g_hash_table_add(holdings->writing, (char *)original->name);
	g_mutex_unlock(&holdings->lock);

	provided = provide_alone(holdings, original, purpose, ret_pin, error);

	g_mutex_lock(&holdings->lock);
	g_hash_table_remove(holdings->writing, original->name);
	g_cond_broadcast(&holdings->written);
	g_mutex_unlock(&holdings->lock);
	return provided;
}

static struct holding *hold(struct holdings *holdings, const struct original *original)
{
	HOLD(&holdings->lock);
	struct holding *holding = g_hash_table_lookup(holdings->files, original->name);

	if (!holding) {
		holding = g_new(struct holding, 1);
		*holding = (struct holding){ g_strdup(original->name), .space = original->space };
		g_hash_table_insert(holdings->files, holding->name, holding);
	}
	holding->holders++;
	holding_touch(holding);
	return holding;
}

static bool charge(struct holdings *holdings, struct holding *holding, enum copy_purpose purpose,
		   GError **error)
{
	HOLD(&holdings->lock);

	if (purpose == COPY_FOR_SESSION || holding->charged)
		return true;
	if (!is_within_quota(holdings, holding->space, holdings->charged, purpose, error))
		return false;
	holdings->charged += holding->space;
	holding->charged = true;
	return true;
}

static bool pool_has(const struct holdings *holdings, const char *name)
{
	g_autofree char *path = g_build_filename(holdings->pool, name, NULL);

	return access(path, F_OK) == 0 || errno != ENOENT;
}

struct holding *holdings_add(struct holdings *holdings, const struct original *original,
			     enum copy_purpose purpose, GError **error)
{
	struct holding *holding = hold(holdings, original);
	AUTO_FD int pin = -1;
	bool present;

	if (!charge(holdings, holding, purpose, error)) {
		holdings_release(holdings, holding);
		return NULL;
	}
	present = (holding_is_present(holding) && pool_has(holdings, original->name)) ||
		  provide(holdings, original, purpose, &pin, error);
	g_mutex_lock(&holdings->lock);
	set_present(holdings, holding, present);
	g_mutex_unlock(&holdings->lock);
	if (!present)
		holdings_release(holdings, g_steal_pointer(&holding));
	return holding;
}

static struct original original_of(const char *name, const void *data, size_t size)
{
	return (struct original){ name, size, content_space(data, size), data ?: "", -1 };
}

struct holding *holdings_add_bytes(struct holdings *holdings, const void *data, size_t size,
				   GError **error)
{
	g_autofree char *name = content_name(data, size);
	const struct original original = original_of(name, data, size);

	return holdings_add(holdings, &original, COPY_FOR_SESSION, error);
}

char *holdings_add_unheld(void *holdings, const void *data, size_t size, int *ret_pin,
			  GError **error)
{
	g_autofree char *name = content_name(data, size);
	const struct original original = original_of(name, data, size);

	return provide(holdings, &original, COPY_FOR_SESSION, ret_pin, error)
		       ? g_steal_pointer(&name)
		       : NULL;
}

void holdings_release(struct holdings *holdings, struct holding *holding)
{
	bool was_present;

	g_mutex_lock(&holdings->lock);
	if (!holding || --holding->holders) {
		g_mutex_unlock(&holdings->lock);
		return;
	}
	was_present = holding->present;
	set_present(holdings, holding, false);
	g_hash_table_steal(holdings->files, holding->name);
	g_mutex_unlock(&holdings->lock);
	if (was_present &&
	    content_discard(holdings->pool, holding->name, holdings_contain, holdings))
		room_account(holdings->room, -(int64_t)holding->space);
	holding_free(holding);
}

int64_t holdings_protect(struct holdings *holdings)
{
	HOLD(&holdings->lock);
	const int64_t now_us = g_get_monotonic_time();

	g_array_append_vals(holdings->protections, &now_us, 1);
	return now_us;
}

void holdings_unprotect(struct holdings *holdings, int64_t protection)
{
	HOLD(&holdings->lock);
	unsigned index = 0;

	while (g_array_index(holdings->protections, int64_t, index) != protection)
		index++;
	g_array_remove_index(holdings->protections, index);
	room_forget_refusals(holdings->room);
}

bool holdings_contain(void *context, const char *name)
{
	struct holdings *holdings = context;
	HOLD(&holdings->lock);

	return holding_is_present(g_hash_table_lookup(holdings->files, name));
}

static void eviction_clear(void *eviction)
{
	g_free(((struct eviction *)eviction)->name);
}

static GArray *list_present(struct holdings *holdings, bool unprotected)
{
	GArray *list = g_array_new(false, false, sizeof(struct eviction));
	const int64_t mapped_us = g_get_monotonic_time() - MAPPED_WITHIN_US;
	HOLD(&holdings->lock);
	const int64_t protected_us =
		unprotected && holdings->protections->len
			? g_array_index(holdings->protections, int64_t, 0) - PROTECTED_WITHIN_US
			: INT64_MAX;
	GHashTableIter each;
	void *value;

	g_array_set_clear_func(list, eviction_clear);
	g_hash_table_iter_init(&each, holdings->files);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct holding *holding = value;
		const int64_t touched_us = __atomic_load_n(&holding->touched_us, __ATOMIC_RELAXED);

		if (holding->present && touched_us < protected_us)
			g_array_append_vals(list,
					    &(struct eviction){ g_strdup(holding->name),
								touched_us > mapped_us,
								touched_us },
					    1);
	}
	return list;
}

static void note_absence(struct holdings *holdings, const char *name)
{
	HOLD(&holdings->lock);
	struct holding *holding = g_hash_table_lookup(holdings->files, name);

	if (holding)
		set_present(holdings, holding, false);
}

bool holdings_verify(struct holdings *holdings)
{
	g_autoptr(GArray) present = list_present(holdings, false);
	bool lost = false;

	for (unsigned i = 0; i < present->len; i++) {
		const char *name = g_array_index(present, struct eviction, i).name;

		if (!pool_has(holdings, name)) {
			note_absence(holdings, name);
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

GArray *holdings_list_evictions(struct holdings *holdings)
{
	GArray *list = list_present(holdings, true);

	g_array_sort(list, compare_evictions);
	return list;
}

bool holdings_evict(struct holdings *holdings, const char *name)
{
	if (!content_discard(holdings->pool, name, NULL, NULL))
		return false;
	note_absence(holdings, name);
	return true;
}
