#include "common/store/store_survey.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/file_stamp.h"
#include "common/store/content.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static uint64_t allocated_space(const struct stat *status)
{
	return (uint64_t)status->st_blocks * S_BLKSIZE;
}

/* Some filesystems count a new file's blocks late. Only images have holes. */
static uint64_t space_of(const struct stat *status)
{
	return MAX(allocated_space(status), (uint64_t)status->st_size);
}

uint64_t file_space(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 ? space_of(&status) : 0;
}

/* Most entries are links to a file that was seen before, which the directory itself tells. */
static struct stored_image *image_at(struct store_survey *survey, DIR *directory,
				     const struct dirent *entry)
{
	struct stored_image *image =
		g_hash_table_lookup(survey->images, &(uint64_t){ entry->d_ino });
	struct stat status;

	if (image)
		return image;
	if (fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(status.st_mode))
		return NULL;
	image = g_hash_table_lookup(survey->images, &(uint64_t){ status.st_ino });
	if (image)
		return image;
	image = g_new(struct stored_image, 1);
	*image = (struct stored_image){ status.st_ino, .bytes = allocated_space(&status) };
	g_hash_table_insert(survey->images, &image->inode, image);
	survey->bytes += image->bytes;
	return image;
}

static bool survey_pool(struct store_survey *survey, const struct store *store, GError **error)
{
	g_autoptr(DIR) pool = opendir(store->pool);

	if (!pool)
		return errno == ENOENT || fail_errno(error, "cannot read %s", store->pool);
	for (const struct dirent *entry; (entry = readdir(pool));) {
		struct stored_image *image = image_at(survey, pool, entry);

		/* A draft that is being published has both names. */
		if (image && (!image->name || content_name_is_valid(entry->d_name))) {
			g_free(image->name);
			image->name = g_strdup(entry->d_name);
		}
	}
	return true;
}

static void survey_session(struct store_survey *survey, const struct store *store, int64_t id)
{
	static const char *const others[] = { "db", "early", "rule", "failed", "images" };
	g_autofree char *raw = store_file(store, id, "raw"),
			*path = store_file(store, id, "images");
	g_autoptr(DIR) images = opendir(path);
	struct stored_session session;
	struct stat status;

	if (lstat(raw, &status) < 0)
		return;
	session = (struct stored_session){ id, timespec_ns(status.st_mtim), space_of(&status),
					   g_ptr_array_new() };
	for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
		g_autofree char *other = store_file(store, id, others[i]);

		session.bytes += file_space(other);
	}
	for (const struct dirent *entry; images && (entry = readdir(images));) {
		struct stored_image *image = image_at(survey, images, entry);

		if (image) {
			image->sessions++;
			g_ptr_array_add(session.images, image);
		}
	}
	survey->bytes += session.bytes;
	g_array_append_val(survey->sessions, session);
}

static void session_clear(void *session)
{
	g_ptr_array_unref(((struct stored_session *)session)->images);
}

static void image_free(void *image)
{
	g_free(((struct stored_image *)image)->name);
	g_free(image);
}

struct store_survey *store_survey_new(const struct store *store, GError **error)
{
	AUTO(store_survey) struct store_survey *survey = g_new0(struct store_survey, 1);
	g_autoptr(GArray) ids = store_list(store, error);

	survey->sessions = g_array_new(false, false, sizeof(struct stored_session));
	g_array_set_clear_func(survey->sessions, session_clear);
	survey->images = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, image_free);
	if (!ids || !survey_pool(survey, store, error))
		return NULL;
	for (unsigned i = 0; i < ids->len; i++)
		survey_session(survey, store, g_array_index(ids, int64_t, i));
	return g_steal_pointer(&survey);
}

void store_survey_free(struct store_survey *survey)
{
	if (!survey)
		return;
	g_array_unref(survey->sessions);
	g_hash_table_unref(survey->images);
	g_free(survey);
}

static int compare_ids(const void *a, const void *b)
{
	return COMPARE(((const struct stored_session *)a)->id,
		       ((const struct stored_session *)b)->id);
}

const struct stored_session *store_survey_find(const struct store_survey *survey, int64_t id)
{
	unsigned index;

	return g_array_binary_search(survey->sessions, &(struct stored_session){ .id = id },
				     compare_ids, &index)
		       ? &g_array_index(survey->sessions, struct stored_session, index)
		       : NULL;
}

uint64_t stored_session_image_share(const struct stored_session *session)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < session->images->len; i++) {
		const struct stored_image *image = session->images->pdata[i];

		bytes += image->bytes / image->sessions;
	}
	return bytes;
}
