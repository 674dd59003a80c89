/* Giving out each id once.
 *
 * An id is taken by writing it to last-id, under a lock on that file. The daemon breaks the lock by
 * putting another file in its place, and only then reads the old one. So an id counts only if its
 * file still has its name after the write: then the daemon will see it.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/store_layout.h"

#define LOCK_PATIENCE_MS 4000
#define CANNOT_WRITE "cannot write to the store %s"

static char *last_id_path(const struct store *store)
{
	return g_build_filename(store->path, STORE_LAST_ID, NULL);
}

/* These two raise *@id. */

static bool read_id(const struct store *store, int fd, int64_t *id, GError **error)
{
	char text[32] = "";

	if (fd < 0 || pread(fd, text, sizeof(text) - 1, 0) < 0)
		return fail_errno(error, "cannot read the last id of %s", store->path);
	*id = CLAMP(g_ascii_strtoll(text, NULL, 10), *id, INT64_MAX - 1);
	return true;
}

/* The sessions count too, in case last-id was lost. */
static bool count_sessions(const struct store *store, int64_t *id, GError **error)
{
	g_autoptr(GArray) ids = store_list(store, error);

	if (ids && ids->len)
		*id = MAX(*id, g_array_index(ids, int64_t, ids->len - 1));
	return ids;
}

static bool write_id(const struct store *store, int fd, int64_t id, GError **error)
{
	g_autofree char *text = g_strdup_printf("%" PRId64 "\n", id);

	return (lseek(fd, 0, SEEK_SET) == 0 && write_all(fd, text, strlen(text)) &&
		fsync(fd) == 0) ||
	       fail_errno(error, CANNOT_WRITE, store->path);
}

bool store_highest_id(const struct store *store, int64_t *ret_id, GError **error)
{
	g_autofree char *path = last_id_path(store);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	*ret_id = 0;
	return ((fd < 0 && errno == ENOENT) || read_id(store, fd, ret_id, error)) &&
	       count_sessions(store, ret_id, error);
}

static bool is_at(int fd, const char *path)
{
	struct stat own, named;

	return fstat(fd, &own) == 0 && stat(path, &named) == 0 && own.st_dev == named.st_dev &&
	       own.st_ino == named.st_ino;
}

/* Succeeds without the lock if the file is replaced meanwhile. */
static bool await_lock(int fd, const char *path, bool for_ever)
{
	for (int64_t waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited_ms++) {
		if (errno != EWOULDBLOCK || (waited_ms == LOCK_PATIENCE_MS && !for_ever))
			return false;
		if (waited_ms == LOCK_PATIENCE_MS)
			log_warning(
				"waiting for the process that holds the lock %s; `lslocks` names it",
				path);
		if (!is_at(fd, path))
			break;
		g_usleep(G_TIME_SPAN_MILLISECOND);
	}
	return true;
}

/* Exchange *@fd for a new last-id, which is locked. */
static bool break_lock(const struct store *store, const char *path, int *fd, int64_t *id,
		       GError **error)
{
	g_autofree char *draft = g_build_filename(store->path, STORE_STAGING, STORE_LAST_ID, NULL);
	AUTO_FD int old = g_steal_fd(fd);

	log_warning("a process holds the lock %s and does not let go; going on without it", path);
	*fd = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (*fd < 0 || flock(*fd, LOCK_EX | LOCK_NB) < 0)
		return fail_errno(error, CANNOT_WRITE, store->path);
	if (!read_id(store, old, id, error) || !write_id(store, *fd, *id, error))
		return false;
	if (rename(draft, path) < 0)
		return fail_errno(error, CANNOT_WRITE, store->path);
	return read_id(store, old, id, error);
}

bool store_take_id(const struct store *store, int64_t floor, bool may_break_lock, int64_t *ret_id,
		   GError **error)
{
	g_autofree char *path = last_id_path(store);

	for (int64_t id = floor;;) {
		AUTO_FD int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

		if (fd < 0 || !await_lock(fd, path, !may_break_lock)) {
			if (errno != EWOULDBLOCK)
				return fail_errno(error, CANNOT_WRITE, store->path);
			if (!break_lock(store, path, &fd, &id, error))
				return false;
		}
		if (!is_at(fd, path))
			continue;
		if (!read_id(store, fd, &id, error) || !count_sessions(store, &id, error) ||
		    !write_id(store, fd, ++id, error))
			return false;
		if (is_at(fd, path)) {
			*ret_id = id;
			return true;
		}
	}
}

bool store_repair(const struct store *store, int64_t highest_id, GError **error)
{
	g_autofree char *path = last_id_path(store);
	AUTO_FD int fd = -1;
	int64_t id = 0;

	if (!store_create_directories(store, error))
		return false;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (!highest_id || (read_id(store, fd, &id, NULL) && id >= highest_id))
		return true;
	close_fd(&fd);
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_errno(error, CANNOT_WRITE, store->path);
	/* Whoever has the lock is changing the store, which leads here again. */
	return flock(fd, LOCK_EX | LOCK_NB) < 0 ||
	       (read_id(store, fd, &highest_id, error) && write_id(store, fd, highest_id, error));
}
