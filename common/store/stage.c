/* Making a session's files out of sight, and publishing them. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/content.h"
#include "common/store/store_layout.h"
#include "common/store/store_survey.h"

#define MAX_TRIES 16
/* Of ID.raw. Less is decoded whole in about a second. */
#define EARLY_FROM_BYTES (16 * MIB)

/* Until it is locked a sweep may take the directory, and be suspended with it: errno is then
 * ENOENT or EWOULDBLOCK.
 */
static bool make_directory(struct stage *stage, const char *purpose)
{
	g_free(stage->path);
	stage->path = g_strdup_printf("%s/" STORE_STAGING "/%" PRId64 ".%sXXXXXX",
				      stage->store->path, stage->id, purpose);
	close_fd(&stage->fd);
	if (g_mkdtemp_full(stage->path, 0755))
		stage->fd = open(stage->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	g_free(stage->images);
	stage->images = g_build_filename(stage->path, STAGE_IMAGES, NULL);
	return stage->fd >= 0 && flock(stage->fd, LOCK_EX | LOCK_NB) == 0 &&
	       mkdir(stage->images, 0755) == 0;
}

static struct stage *stage_new(const struct store *store, int64_t id, const char *purpose,
			       GError **error)
{
	AUTO(stage) struct stage *stage = g_new(struct stage, 1);

	*stage = (struct stage){ store, id, .fd = -1 };
	for (int tries = 1; !make_directory(stage, purpose); tries++)
		if (tries == MAX_TRIES || (errno != ENOENT && errno != EWOULDBLOCK)) {
			set_error_errno(error, "cannot write to the store %s", store->path);
			return NULL;
		}
	stage->raw = g_build_filename(stage->path, STAGE_RAW, NULL);
	stage->db = g_build_filename(stage->path, STAGE_DB, NULL);
	return g_steal_pointer(&stage);
}

struct stage *stage_new_session(const struct store *store, GError **error)
{
	int64_t id;

	return store_take_id(store, 0, false, &id, error) ? stage_new(store, id, STAGE_NEW, error)
							  : NULL;
}

struct stage *stage_new_capture(const struct store *store, int64_t highest_id, GError **error)
{
	int64_t id;

	return store_create_directories(store, error) &&
			       store_take_id(store, highest_id, true, &id, error)
		       ? stage_new(store, id, STAGE_NEW, error)
		       : NULL;
}

struct stage *stage_new_again(const struct store *store, int64_t id, GError **error)
{
	return store_repair(store, id, error) ? stage_new(store, id, STAGE_NEW, error) : NULL;
}

static bool link_file(const char *from, const char *to, const char *name, GError **error)
{
	g_autofree char *source = g_build_filename(from, name, NULL);
	g_autofree char *target = g_build_filename(to, name, NULL);

	return link(source, target) == 0 || errno == EEXIST ||
	       fail_errno(error, "cannot link %s", source);
}

static bool link_all(const char *from, const char *to, GError **error)
{
	g_autoptr(GPtrArray) names = directory_names(from, error);

	for (unsigned i = 0; names && i < names->len; i++)
		if (!link_file(from, to, names->pdata[i], error))
			return false;
	return names;
}

struct stage *stage_new_decode(const struct store *store, int64_t id, GError **error)
{
	AUTO(stage) struct stage *stage = stage_new(store, id, "decode-", error);
	g_autofree char *raw = store_file(store, id, "raw");
	g_autofree char *images = store_file(store, id, "images");

	if (!stage)
		return NULL;
	if (link(raw, stage->raw) < 0) {
		set_error_errno(error, "cannot read session %" PRId64, id);
		store_check_present(store, id, error);
		return NULL;
	}
	if (link_all(images, stage->images, error))
		return g_steal_pointer(&stage);
	store_check_present(store, id, error);
	return NULL;
}

void stage_free(struct stage *stage)
{
	if (!stage)
		return;
	if (stage->fd >= 0)
		remove_tree(stage->path, NULL);
	close_fd(&stage->fd);
	g_free(stage->path);
	g_free(stage->raw);
	g_free(stage->db);
	g_free(stage->images);
	g_free(stage);
}

bool stage_link_image(const struct stage *stage, const char *name, GError **error)
{
	return link_file(stage->store->pool, stage->images, name, error);
}

char *stage_add_image(const struct stage *stage, const void *data, size_t size, GError **error)
{
	AUTO_FD int pin = -1;
	g_autofree char *name =
		stage->add_content ? stage->add_content(stage->context, data, size, &pin, error)
				   : content_add(stage->store->pool, data, size, &pin, error);

	return name && stage_link_image(stage, name, error) ? g_steal_pointer(&name) : NULL;
}

bool stage_publish_images(const struct stage *stage, GError **error)
{
	g_autofree char *images = store_file(stage->store, stage->id, "images");

	if (mkdir(images, 0755) < 0 && errno != EEXIST)
		return fail_errno(error, "cannot create %s", images);
	return link_all(stage->images, images, error) && sync_path(images, error);
}

bool stage_publish_raw(const struct stage *stage, GError **error)
{
	g_autofree char *raw = store_file(stage->store, stage->id, "raw");

	/* No power cut may leave the raw file without the rest. */
	if (!stage_publish_images(stage, error) || !sync_path(stage->store->path, error))
		return false;
	if (chmod(stage->raw, 0644) < 0 || link(stage->raw, raw) < 0)
		return fail_errno(error, "cannot write %s", raw);
	if (sync_path(stage->store->path, error))
		return true;
	unlink(raw);
	return false;
}

bool stage_wants_early(const struct stage *stage)
{
	return file_space(stage->raw) >= EARLY_FROM_BYTES &&
	       store_state(stage->store, stage->id) != SESSION_DECODED;
}

static bool publish_decoded(const struct stage *stage, const char *suffix, GError **error)
{
	g_autofree char *raw = store_file(stage->store, stage->id, "raw");
	g_autofree char *db = store_file(stage->store, stage->id, suffix);
	g_autofree char *failure = store_file(stage->store, stage->id, "failed");
	struct stat status;

	/* The worker is not trusted: a link here would lead readers to another file. */
	if (lstat(stage->db, &status) < 0 || !S_ISREG(status.st_mode))
		return fail(error, "the decoder left no file for session %" PRId64, stage->id);
	if (rename(stage->db, db) < 0)
		return fail_errno(error, "cannot write %s", db);
	/* A deletion removes the raw file first, so it or this removes the result. */
	if (access(raw, F_OK) < 0) {
		unlink(db);
		return fail(error, "session %" PRId64 " was deleted while it was decoded",
			    stage->id);
	}
	unlink(failure);
	return true;
}

bool stage_publish_early(const struct stage *stage, GError **error)
{
	return publish_decoded(stage, "early", error);
}

bool stage_publish_db(const struct stage *stage, GError **error)
{
	g_autofree char *early = store_file(stage->store, stage->id, "early");

	if (!publish_decoded(stage, "db", error))
		return false;
	unlink(early);
	return sync_path(stage->store->path, error);
}
