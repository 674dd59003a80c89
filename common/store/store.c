#include "common/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/store_layout.h"

char *store_choose(const char *path, bool writing)
{
	g_autofree char *own = g_build_filename(g_get_user_data_dir(), "backtrail", NULL);
	const char *given = path ?: g_getenv("BACKTRAIL_STORE");

	if (given && *given)
		return g_strdup(given);
	if (geteuid() == 0 || access(SYSTEM_STORE, W_OK | X_OK) == 0)
		return g_strdup(SYSTEM_STORE);
	if (writing || access(own, F_OK) == 0 || access(SYSTEM_STORE, F_OK) < 0)
		return g_steal_pointer(&own);
	return g_strdup(SYSTEM_STORE);
}

bool store_create_directories(const struct store *store, GError **error)
{
	g_autofree char *parent = g_path_get_dirname(store->path);
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	bool is_new = access(store->path, F_OK) < 0;

	if (g_mkdir_with_parents(parent, 0755) < 0 || g_mkdir_with_parents(store->path, 0700) < 0 ||
	    g_mkdir_with_parents(store->pool, 0755) < 0 || g_mkdir_with_parents(staging, 0755) < 0)
		return fail_errno(error, "cannot create the store %s", store->path);
	return !is_new || sync_path(parent, error);
}

struct store *store_open(const char *path, bool create, GError **error)
{
	AUTO(store) struct store *store = g_new0(struct store, 1);
	g_autofree char *inside = NULL;

	store->path = g_canonicalize_filename(path, NULL);
	store->pool = g_build_filename(store->path, STORE_POOL, NULL);
	if (create && !store_create_directories(store, error))
		return NULL;
	inside = g_build_filename(store->path, ".", NULL);
	if (faccessat(AT_FDCWD, inside, R_OK | X_OK, AT_EACCESS) < 0 && errno != ENOENT) {
		set_error_errno(error, "cannot read the store %s", store->path);
		return NULL;
	}
	return g_steal_pointer(&store);
}

void store_free(struct store *store)
{
	if (!store)
		return;
	g_free(store->path);
	g_free(store->pool);
	g_free(store->bundle);
	g_free(store);
}

char *store_file(const struct store *store, int64_t id, const char *suffix)
{
	return g_strdup_printf("%s/%" PRId64 ".%s", store->path, id, suffix);
}

static bool has_file(const struct store *store, int64_t id, const char *suffix)
{
	g_autofree char *path = store_file(store, id, suffix);

	return faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) == 0;
}

int64_t store_id_of(const char *name, const char **ret_suffix)
{
	char *end;
	int64_t id = g_ascii_isdigit(*name) ? g_ascii_strtoll(name, &end, 10) : 0;

	if (id <= 0 || *end != '.')
		return 0;
	*ret_suffix = end + 1;
	return id;
}

bool directory_is_held(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? errno != ENOENT && errno != ENOTDIR : flock(fd, LOCK_SH | LOCK_NB) < 0;
}

/* Add the ids of new sessions whose stage a live process holds. */
static bool list_saving(const struct store *store, GArray *ids, GError **error)
{
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	g_autoptr(GPtrArray) names = directory_names(staging, error);

	for (unsigned i = 0; names && i < names->len; i++) {
		g_autofree char *path = g_build_filename(staging, names->pdata[i], NULL);
		const char *suffix;
		int64_t id = store_id_of(names->pdata[i], &suffix);

		if (id && g_str_has_prefix(suffix, STAGE_NEW) && directory_is_held(path))
			g_array_append_val(ids, id);
	}
	return names;
}

static int compare_ids(const void *a, const void *b)
{
	int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;

	return (x > y) - (x < y);
}

static void sort_unique(GArray *ids)
{
	int64_t *id = (int64_t *)ids->data;
	unsigned kept = 0;

	g_array_sort(ids, compare_ids);
	for (unsigned i = 0; i < ids->len; i++)
		if (!kept || id[i] != id[kept - 1])
			id[kept++] = id[i];
	g_array_set_size(ids, kept);
}

GArray *store_list(const struct store *store, GError **error)
{
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
	g_autoptr(GPtrArray) names = NULL;

	/* Stages first, so that a session which is published meanwhile is not missed. */
	if (!list_saving(store, ids, error) || !(names = directory_names(store->path, error)))
		return NULL;
	for (unsigned i = 0; i < names->len; i++) {
		const char *suffix;
		int64_t id = store_id_of(names->pdata[i], &suffix);

		if (id && strcmp(suffix, "raw") == 0)
			g_array_append_val(ids, id);
	}
	sort_unique(ids);
	return g_steal_pointer(&ids);
}

bool store_list_has(GArray *ids, int64_t id)
{
	return g_array_binary_search(ids, &id, compare_ids, NULL);
}

static bool is_saving(const struct store *store, int64_t id)
{
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));

	list_saving(store, ids, NULL);
	sort_unique(ids);
	return store_list_has(ids, id);
}

enum session_state store_state(const struct store *store, int64_t id)
{
	if (!has_file(store, id, "raw")) {
		if (is_saving(store, id))
			return SESSION_SAVING;
		if (!has_file(store, id, "raw"))
			return SESSION_ABSENT;
	}
	if (has_file(store, id, "db"))
		return SESSION_DECODED;
	return has_file(store, id, "failed") ? SESSION_FAILED : SESSION_SAVED;
}

const char *session_state_name(enum session_state state)
{
	static const char *const names[] = {
		[SESSION_ABSENT] = "absent", [SESSION_SAVING] = "saving",
		[SESSION_SAVED] = "saved",   [SESSION_DECODED] = "decoded",
		[SESSION_FAILED] = "failed",
	};

	return names[state];
}

static bool resolve_last(const struct store *store, int64_t *ret_id, GError **error)
{
	g_autoptr(GArray) ids = store_list(store, error);

	if (!ids)
		return false;
	if (!ids->len) {
		set_error(error, ENOENT, "the store %s has no sessions", store->path);
		return false;
	}
	*ret_id = g_array_index(ids, int64_t, ids->len - 1);
	return true;
}

bool store_resolve(const struct store *store, const char *name, int64_t *ret_id, GError **error)
{
	gint64 id;

	if (g_ascii_strcasecmp(name, "last") == 0)
		return resolve_last(store, ret_id, error);
	if (!g_ascii_string_to_signed(name, 10, 0, INT64_MAX, &id, NULL)) {
		set_error(error, EINVAL, "'%s' is no session: give an id, 'last' or a bundle",
			  name);
		return false;
	}
	if (store_state(store, id) == SESSION_ABSENT) {
		set_error(error, ENOENT, "there is no session %s in %s", name, store->path);
		return false;
	}
	*ret_id = id;
	return true;
}

/* The first lock keeps other daemons out. The second is for clients, which can test it without
 * taking it.
 */
int store_claim(const struct store *store, GError **error)
{
	AUTO_FD int fd = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0) {
		set_error_errno(error, "cannot read the store %s", store->path);
		return -1;
	}
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		set_error(error, EBUSY, "another daemon is using the store %s", store->path);
		return -1;
	}
	fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK });
	return g_steal_fd(&fd);
}

bool store_is_claimed(const struct store *store)
{
	AUTO_FD int fd = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct flock lock = { .l_type = F_WRLCK };

	return fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

bool store_check_present(const struct store *store, int64_t id, GError **error)
{
	if (has_file(store, id, "raw"))
		return true;
	g_clear_error(error);
	return fail(error, "session %" PRId64 " was deleted while it was read", id);
}

bool store_mark_failed(const struct store *store, int64_t id, const char *why, GError **error)
{
	g_autofree char *path = store_file(store, id, "failed");
	g_autofree char *early = store_file(store, id, "early");

	unlink(early);
	/* Written in place, since a temporary file could outlive a kill. */
	unlink(path);
	return !has_file(store, id, "raw") ||
	       g_file_set_contents_full(path, why, -1, G_FILE_SET_CONTENTS_NONE, 0644, error);
}
