#include "common/store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/content.h"

/* No copy takes this long, so an older draft's writer is dead. */
#define DRAFT_LIFETIME_S 3600

/* ID.raw is first: without it the rest is no session, and a sweep removes it. */
static const char *const suffixes[] = { "raw", "db", "failed", "keep", "rule", "images" };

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

static bool create_directories(const struct store *store, GError **error)
{
	g_autofree char *parent = g_path_get_dirname(store->path);
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);

	if (g_mkdir_with_parents(parent, 0755) < 0 || g_mkdir_with_parents(store->path, 0700) < 0 ||
	    g_mkdir_with_parents(store->pool, 0755) < 0 || g_mkdir_with_parents(staging, 0755) < 0)
		return fail_errno(error, "cannot create the store %s", store->path);
	return true;
}

struct store *store_open(const char *path, bool create, GError **error)
{
	AUTO(store) struct store *store = g_new0(struct store, 1);
	g_autofree char *inside = NULL;

	store->path = g_canonicalize_filename(path, NULL);
	store->pool = g_build_filename(store->path, "images", NULL);
	if (create && !create_directories(store, error))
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

/* The id in "ID.SUFFIX", or 0. */
static int64_t id_of(const char *name, const char **ret_suffix)
{
	char *end;
	int64_t id = g_ascii_isdigit(*name) ? g_ascii_strtoll(name, &end, 10) : 0;

	if (id <= 0 || *end != '.')
		return 0;
	*ret_suffix = end + 1;
	return id;
}

static bool stage_is_held(const char *staging, const char *name)
{
	g_autofree char *path = g_build_filename(staging, name, NULL);
	AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

/* Add the ids of new sessions whose stage a live process holds. */
static void list_saving(const struct store *store, GArray *ids)
{
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	g_autoptr(GDir) directory = g_dir_open(staging, 0, NULL);
	const char *name, *suffix;

	while (directory && (name = g_dir_read_name(directory))) {
		int64_t id = id_of(name, &suffix);

		if (id && g_str_has_prefix(suffix, STAGE_NEW) && stage_is_held(staging, name))
			g_array_append_val(ids, id);
	}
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
	g_autoptr(GDir) directory = NULL;
	g_autoptr(GError) cause = NULL;
	const char *name, *suffix;

	/* Stages first, so that a session which is published meanwhile is not missed. */
	list_saving(store, ids);
	directory = g_dir_open(store->path, 0, &cause);
	if (!directory && cause->code != G_FILE_ERROR_NOENT) {
		set_error(error, 0, "%s", cause->message);
		return NULL;
	}
	while (directory && (name = g_dir_read_name(directory))) {
		int64_t id = id_of(name, &suffix);

		if (id && strcmp(suffix, "raw") == 0)
			g_array_append_val(ids, id);
	}
	sort_unique(ids);
	return g_steal_pointer(&ids);
}

static bool is_saving(const struct store *store, int64_t id)
{
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));

	list_saving(store, ids);
	sort_unique(ids);
	return g_array_binary_search(ids, &id, compare_ids, NULL);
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

int store_lock(const struct store *store, GError **error)
{
	g_autofree char *path = g_build_filename(store->path, "last-id", NULL);
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0) {
		set_error_errno(error, "cannot write to the store %s", store->path);
		close_fd(&fd);
	}
	return fd;
}

static bool remove_files(const struct store *store, int64_t id, GError **error)
{
	for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
		g_autofree char *path = store_file(store, id, suffixes[i]);

		if (!remove_tree(path, error))
			return false;
	}
	return true;
}

bool store_delete(const struct store *store, int64_t id, GError **error)
{
	AUTO_FD int lock = store_lock(store, error);

	if (lock < 0)
		return false;
	if (store_state(store, id) == SESSION_SAVING)
		return fail(error, "session %" PRId64 " is still being saved", id);
	return remove_files(store, id, error) && sync_path(store->path, error);
}

bool store_mark_failed(const struct store *store, int64_t id, const char *why, GError **error)
{
	g_autofree char *path = store_file(store, id, "failed");

	return !has_file(store, id, "raw") || g_file_set_contents(path, why, -1, error);
}

static void sweep_stages(const struct store *store)
{
	g_autofree char *staging = g_build_filename(store->path, STORE_STAGING, NULL);
	g_autoptr(GDir) directory = g_dir_open(staging, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		g_autofree char *path = g_build_filename(staging, name, NULL);

		if (!stage_is_held(staging, name))
			remove_tree(path, NULL);
	}
}

static void sweep_orphans(const struct store *store)
{
	g_autoptr(GDir) directory = g_dir_open(store->path, 0, NULL);
	const char *name, *suffix;

	while (directory && (name = g_dir_read_name(directory))) {
		int64_t id = id_of(name, &suffix);

		if (id && store_state(store, id) == SESSION_ABSENT)
			remove_files(store, id, NULL);
	}
}

static void sweep_drafts(const struct store *store)
{
	g_autoptr(GDir) directory = g_dir_open(store->pool, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		g_autofree char *path = g_build_filename(store->pool, name, NULL);
		struct stat status;

		if (g_str_has_prefix(name, CONTENT_DRAFT_PREFIX) && lstat(path, &status) == 0 &&
		    time(NULL) - status.st_mtime > DRAFT_LIFETIME_S)
			unlink(path);
	}
}

void store_sweep(const struct store *store)
{
	AUTO_FD int lock = store_lock(store, NULL);

	if (lock < 0)
		return;
	sweep_stages(store);
	sweep_orphans(store);
	sweep_drafts(store);
}
