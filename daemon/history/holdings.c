#include "daemon/history/holdings.h"

#include <errno.h>

#include "common/content.h"

struct holding {
	unsigned holders;
	uint64_t charge; /* against the quota */
};

struct holdings {
	const char *pool;
	uint64_t quota, size; /* atomic; the size includes copies under way */
	GMutex lock;
	GHashTable *files;
};

struct holdings *holdings_new(const struct store *store)
{
	struct holdings *holdings = g_new0(struct holdings, 1);

	holdings->pool = store->pool;
	holdings->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_mutex_init(&holdings->lock);
	return holdings;
}

void holdings_free(struct holdings *holdings)
{
	if (!holdings)
		return;
	g_hash_table_unref(holdings->files);
	g_mutex_clear(&holdings->lock);
	g_free(holdings);
}

void holdings_set_quota(struct holdings *holdings, uint64_t quota)
{
	__atomic_store_n(&holdings->quota, quota, __ATOMIC_RELAXED);
}

uint64_t holdings_size(const struct holdings *holdings)
{
	return __atomic_load_n(&holdings->size, __ATOMIC_RELAXED);
}

static void refund(struct holdings *holdings, uint64_t size)
{
	__atomic_sub_fetch(&holdings->size, size, __ATOMIC_RELAXED);
}

static bool reserve(struct holdings *holdings, uint64_t size, GError **error)
{
	uint64_t quota = __atomic_load_n(&holdings->quota, __ATOMIC_RELAXED);
	uint64_t used = holdings_size(holdings);

	while (size <= quota && used <= quota - size)
		if (__atomic_compare_exchange_n(&holdings->size, &used, used + size, false,
						__ATOMIC_RELAXED, __ATOMIC_RELAXED))
			return true;
	set_error(error, EDQUOT, "its %" PRIu64 " bytes did not fit in history.image_quota", size);
	return false;
}

/* Takes over @name, which is NULL if the copy failed, and the reservation of @charge. */
static char *hold(struct holdings *holdings, char *name, uint64_t charge)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holdings->lock);
	struct holding *holding = name ? g_hash_table_lookup(holdings->files, name) : NULL;

	if (holding || !name) {
		refund(holdings, charge);
	} else {
		holding = g_new0(struct holding, 1);
		holding->charge = charge;
		g_hash_table_insert(holdings->files, g_strdup(name), holding);
	}
	if (holding)
		holding->holders++;
	return name;
}

char *holdings_add(struct holdings *holdings, const void *data, size_t size, GError **error)
{
	AUTO_FD int pin = -1;

	if (!reserve(holdings, size, error))
		return NULL;
	return hold(holdings, content_add(holdings->pool, data, size, &pin, error), size);
}

char *holdings_add_fd(struct holdings *holdings, int fd, uint64_t size, GError **error)
{
	AUTO_FD int pin = -1;

	if (!reserve(holdings, size, error))
		return NULL;
	return hold(holdings, content_add_fd(holdings->pool, fd, size, &pin, error), size);
}

char *holdings_add_essential(struct holdings *holdings, const void *data, size_t size,
			     GError **error)
{
	AUTO_FD int pin = -1;

	return hold(holdings, content_add(holdings->pool, data, size, &pin, error), 0);
}

void holdings_release(struct holdings *holdings, const char *name)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holdings->lock);
	struct holding *holding = name ? g_hash_table_lookup(holdings->files, name) : NULL;

	if (!holding || --holding->holders)
		return;
	content_discard(holdings->pool, name, NULL, NULL);
	refund(holdings, holding->charge);
	g_hash_table_remove(holdings->files, name);
}

bool holdings_contain(struct holdings *holdings, const char *name)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holdings->lock);

	return g_hash_table_contains(holdings->files, name);
}
