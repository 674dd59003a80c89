/* Deleting sessions, and clearing up after dead processes. What cannot be read is left alone. */
#include <errno.h>
#include <unistd.h>

#include "common/content.h"
#include "common/store_layout.h"

/* Without ID.raw these are no session. */
static const char *const companions[] = { "db", "failed", "keep", "rule", "images", NULL };

static bool remove_file(const struct store *store, int64_t id, const char *suffix, GError **error)
{
	g_autofree char *path = store_file(store, id, suffix);

	return remove_tree(path, error);
}

bool store_delete(const struct store *store, int64_t id, enum deletion deletion, GError **error)
{
	g_autofree char *keep = store_file(store, id, "keep");
	AUTO_FD int lock = store_lock(store, error);

	if (lock < 0)
		return false;
	if (store_state(store, id) == SESSION_SAVING)
		return fail(error, "session %" PRId64 " is still being saved", id);
	if (deletion == DELETE_UNLESS_KEPT && (access(keep, F_OK) == 0 || errno != ENOENT))
		return fail(error, "session %" PRId64 " is kept", id);
	/* No power cut may bring the raw file back without the rest. */
	if (!remove_file(store, id, "raw", error) || !sync_path(store->path, error))
		return false;
	for (const char *const *suffix = companions; *suffix; suffix++)
		if (!remove_file(store, id, *suffix, error))
			return false;
	return true;
}

static void sweep_stages(const struct store *store)
{
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	g_autoptr(GPtrArray) names = directory_names(staging, NULL);

	for (unsigned i = 0; names && i < names->len; i++) {
		g_autofree char *path = g_build_filename(staging, names->pdata[i], NULL);
		const char *suffix;

		if (store_id_of(names->pdata[i], &suffix) && !directory_is_held(path))
			remove_tree(path, NULL);
	}
}

/* A file with an id that was never given out is somebody else's. */
static void sweep_orphans(const struct store *store, int lock)
{
	g_autoptr(GArray) sessions = store_list(store, NULL);
	g_autoptr(GPtrArray) names = directory_names(store->path, NULL);
	int64_t highest;

	if (!sessions || !names || !store_highest_id(store, lock, &highest, NULL))
		return;
	for (unsigned i = 0; i < names->len; i++) {
		const char *suffix;
		int64_t id = store_id_of(names->pdata[i], &suffix);

		if (id && id <= highest && g_strv_contains(companions, suffix) &&
		    !store_list_has(sessions, id))
			remove_file(store, id, suffix, NULL);
	}
}

static void sweep_pool(const struct store *store)
{
	g_autoptr(GPtrArray) names = directory_names(store->pool, NULL);

	for (unsigned i = 0; names && i < names->len; i++)
		content_discard(store->pool, names->pdata[i], NULL, NULL);
}

void store_sweep(const struct store *store)
{
	g_autofree char *last_id = g_build_filename(store->path, STORE_LAST_ID, NULL);
	AUTO_FD int lock = access(last_id, F_OK) == 0 ? store_lock(store, NULL) : -1;

	if (lock < 0)
		return;
	sweep_stages(store);
	sweep_orphans(store, lock);
	if (!directory_is_held(store->path))
		sweep_pool(store);
}
