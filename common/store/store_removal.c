/* Deleting sessions, and clearing up after dead processes. What cannot be read is left alone. */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/store/content.h"
#include "common/store/store_layout.h"

/* Without ID.raw these are no session. */
static const char *const companions[] = { "db", "early", "failed", "keep", "rule", "images", NULL };

static bool remove_file(const struct store *store, int64_t id, const char *suffix, GError **error)
{
	g_autofree char *path = store_file(store, id, suffix);

	return remove_tree(path, error);
}

/* Keeping and retention shut each other out by a lock on the one session's raw file. */
static int open_raw(const struct store *store, int64_t id)
{
	g_autofree char *path = store_file(store, id, "raw");

	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

bool store_set_kept(const struct store *store, int64_t id, bool kept, GError **error)
{
	g_autofree char *path = store_file(store, id, "keep");
	AUTO_FD int raw = open_raw(store, id);
	AUTO_FD int fd = -1;

	TEMP_FAILURE_RETRY(flock(raw, LOCK_SH));
	if (kept)
		fd = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
	if (kept ? fd < 0 : unlink(path) < 0 && errno != ENOENT)
		return fail_errno(error, "cannot change %s", path);
	if (store_state(store, id) != SESSION_ABSENT)
		return sync_path(store->path, error);
	unlink(path);
	return fail(error, "session %" PRId64 " was deleted", id);
}

static bool may_be_kept(const struct store *store, int64_t id, int raw)
{
	g_autofree char *keep = store_file(store, id, "keep");

	return (flock(raw, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) ||
	       access(keep, F_OK) == 0 || errno != ENOENT;
}

bool store_delete(const struct store *store, int64_t id, enum deletion deletion, GError **error)
{
	AUTO_FD int raw = deletion == DELETE_UNLESS_KEPT ? open_raw(store, id) : -1;

	if (store_state(store, id) == SESSION_SAVING)
		return fail(error, "session %" PRId64 " is still being saved", id);
	if (deletion == DELETE_UNLESS_KEPT && may_be_kept(store, id, raw)) {
		set_error(error, EBUSY, "session %" PRId64 " is kept", id);
		return false;
	}
	/* No power cut may bring the raw file back without the rest. */
	if (!remove_file(store, id, "raw", error) || !sync_path(store->path, error))
		return false;
	for (const char *const *suffix = companions; *suffix; suffix++)
		/* A decode that is still adding images sweeps them up itself. */
		if (!remove_file(store, id, *suffix, NULL) && errno != ENOTEMPTY)
			return fail_errno(error, "cannot remove the files of session %" PRId64, id);
	return true;
}

/* Under the lock, so that a process which has only just made the directory takes another. */
static void remove_unless_held(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 ? errno == ENOTDIR : flock(fd, LOCK_SH | LOCK_NB) == 0)
		remove_tree(path, NULL);
}

static void sweep_stages(const struct store *store)
{
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	g_autoptr(GPtrArray) names = directory_names(staging, NULL);

	for (unsigned i = 0; names && i < names->len; i++) {
		g_autofree char *path = g_build_filename(staging, names->pdata[i], NULL);
		const char *suffix;

		if (store_id_of(names->pdata[i], &suffix))
			remove_unless_held(path);
	}
}

/* A file with an id that was never given out is somebody else's. The files are listed before the
 * sessions, so that those of a session which begins meanwhile are not among them.
 */
static void sweep_orphans(const struct store *store)
{
	g_autoptr(GPtrArray) names = directory_names(store->path, NULL);
	g_autoptr(GArray) sessions = store_list(store, NULL);
	int64_t highest;

	if (!sessions || !names || !store_highest_id(store, &highest, NULL))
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

	if (access(last_id, W_OK) < 0)
		return;
	sweep_stages(store);
	sweep_orphans(store);
	if (!store_is_claimed(store))
		sweep_pool(store);
}
