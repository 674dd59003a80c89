/* A bundle that is named as a SESSION is imported once, into a store of its own in the user's
 * cache, under the hash of its content.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/content.h"
#include "daemon/worker/formats/bundle_format.h"
#include "daemon/worker/import/import.h"
#include "daemon/worker/verbs/decoding.h"
#include "daemon/worker/verbs/verbs.h"

#define UNUSED_LIFETIME_S (7 * 24 * 3600)

static char *cache_entry(const char *cache, const char *bundle, GError **error)
{
	g_autoptr(sqlite3) db = NULL;
	g_autoptr(GMappedFile) file = NULL;
	g_autofree char *hash = NULL;

	if (access(bundle, R_OK) < 0)
		set_error_errno(error, "cannot read it");
	else if (!g_file_test(bundle, G_FILE_TEST_IS_REGULAR))
		set_error(error, 0,
			  "it is not a bundle; 'backtrail import' reads directories and pipes");
	else
		db = bundle_open(bundle, error);
	if (!db)
		g_prefix_error(error, "%s: ", bundle);
	file = db ? g_mapped_file_new(bundle, false, error) : NULL;
	if (!file)
		return NULL;
	hash = content_name(g_mapped_file_get_contents(file), g_mapped_file_get_length(file));
	return g_strconcat(cache, "/" PACKAGE_VERSION "-", hash, NULL);
}

static void remove_unused(const char *cache)
{
	g_autoptr(GDir) entries = g_dir_open(cache, 0, NULL);
	const char *name;

	while (entries && (name = g_dir_read_name(entries))) {
		g_autofree char *path = g_build_filename(cache, name, NULL);
		struct stat status;

		if (lstat(path, &status) == 0 && time(NULL) - status.st_mtime > UNUSED_LIFETIME_S)
			remove_tree(path, NULL);
	}
}

static int64_t find_decoded(const struct store *store)
{
	int64_t id;

	return store_resolve(store, "last", &id, NULL) && store_state(store, id) == SESSION_DECODED
		       ? id
		       : 0;
}

/* What an earlier, interrupted try left is removed, so that the session's id is always 1. */
static int64_t import_afresh(struct decoding *decoding, const char *path, const char *bundle,
			     GError **error)
{
	AUTO(store)
	struct store *store = remove_tree(path, error) ? store_open(path, true, error) : NULL;
	AUTO(stage) struct stage *stage = NULL;

	if (store) {
		store->bundle = g_strdup(bundle);
		stage = import_session(store, bundle, &decoding->options, error);
	}
	if (stage && decoding_run(decoding, stage, error))
		return stage->id;
	remove_tree(path, NULL);
	return 0;
}

static bool open_bundle(struct decoding *decoding, const char *bundle, GError **error)
{
	g_autofree char *cache =
		g_build_filename(g_get_user_cache_dir(), "backtrail", "bundles", NULL);
	g_autofree char *path = cache_entry(cache, bundle, error);
	AUTO(store) struct store *store = NULL;
	AUTO_FD int lock = -1;
	int64_t id;

	if (!path)
		return false;
	if (g_mkdir_with_parents(cache, 0700) == 0)
		lock = open(cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
		return fail_errno(error, "cannot use the cache %s", cache);
	utimensat(AT_FDCWD, path, NULL, 0);
	remove_unused(cache);
	store = store_open(path, false, error);
	id = store ? find_decoded(store) ?: import_afresh(decoding, path, bundle, error) : 0;
	if (id)
		printf("%s\n%" PRId64 "\n", store->path, id);
	return id != 0;
}

int verb_open_bundle(struct command *command)
{
	AUTO_DECODING struct decoding decoding = { 0 };
	g_autoptr(GError) error = NULL;

	if (!decoding_parse(&decoding, command, 1))
		return EXIT_USAGE;
	return open_bundle(&decoding, command->argv[1], &error) ? EXIT_SUCCESS
								: command_failed(error);
}
