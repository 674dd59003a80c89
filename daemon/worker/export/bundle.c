#include <fcntl.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/store/content.h"
#include "daemon/worker/export/excerpt/excerpt.h"
#include "daemon/worker/formats/bundle_format.h"
#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/symbols/symbols.h"

#define COMPRESSION_LEVEL 3

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)

static bool add_file(sqlite3 *bundle, const char *name, const char *path, GError **error)
{
	const size_t room = ZSTD_COMPRESSBOUND(RAW_CHUNK_SIZE);
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE), *packed = g_malloc(room);
	g_autoptr(ZSTD_CCtx) zstd = allocated(ZSTD_createCCtx());
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	uint64_t at = 0;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_errno(error, "cannot read %s", path);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
	do {
		size_t size = MIN(RAW_CHUNK_SIZE, (uint64_t)status.st_size - at);

		if (!read_at(fd, bytes, size, at, error) ||
		    !sql_run(bundle, error, "INSERT INTO files VALUES (?, ?, ?)", "slb", name,
			     at / RAW_CHUNK_SIZE, packed,
			     ZSTD_compress2(zstd, packed, room, bytes, size)))
			return false;
		at += size;
	} while (at < (uint64_t)status.st_size);
	return true;
}

/* Binaries that were found after the session was saved become part of it. Their debug files go
 * into @debug_files, by the name of the image.
 */
static bool add_found(struct session *session, sqlite3 *bundle, GHashTable *debug_files,
		      GError **error)
{
	g_autoptr(sqlite3_stmt) found = session_query(
		session, "SELECT id, content, debug_file FROM images WHERE content IS NOT NULL",
		"");

	while (session_next(session, found)) {
		const char *content = sql_text(found, 1, ""),
			   *debug_file = sql_text(found, 2, NULL);
		g_autofree char *build_id = NULL;

		if (!sql_run(bundle, error,
			     "UPDATE images SET content = ?, missing = NULL WHERE id = ?", "sl",
			     content, sql_int64(found, 0, 0)))
			return false;
		if (debug_file && (elf_identify(debug_file, &build_id) || build_id))
			g_hash_table_insert(debug_files, g_strdup(content), g_strdup(debug_file));
	}
	return session_check(session, error);
}

static bool add_image(sqlite3 *bundle, const char *directory, const char *name,
		      const char *debug_file, GError **error)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	g_autofree char *debug_name = g_strconcat(name, CONTENT_DEBUG_SUFFIX, NULL);
	g_autofree char *carried = g_build_filename(directory, debug_name, NULL);

	if (!content_name_is_valid(name))
		return fail(error, "the session is damaged: an image is called '%.80s'", name);
	if (!debug_file && g_file_test(carried, G_FILE_TEST_IS_REGULAR))
		debug_file = carried;
	return add_file(bundle, name, path, error) &&
	       (!debug_file || add_file(bundle, debug_name, debug_file, error));
}

static bool add_images(const struct export *export, sqlite3 *bundle, GError **error)
{
	g_autoptr(GHashTable) debug_files =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autofree char *directory = store_file(export->store, export->id, "images");
	g_autoptr(sqlite3_stmt) names = NULL;

	if (export->session && !add_found(export->session, bundle, debug_files, error))
		return false;
	names = sql_query(bundle, error,
			  "SELECT content FROM images WHERE content IS NOT NULL"
			  " UNION SELECT symbols FROM images WHERE symbols IS NOT NULL",
			  "");
	while (names && sql_next(names)) {
		const char *name = sql_text(names, 0, "");

		if (!add_image(bundle, directory, name, g_hash_table_lookup(debug_files, name),
			       error))
			return false;
	}
	return names && sql_done(names, error);
}

bool export_bundle(const struct export *export, GError **error)
{
	g_autofree char *raw_path = store_file(export->store, export->id, "raw");
	struct sql_format format = bundle_format;
	g_autoptr(sqlite3) raw = NULL;
	g_autoptr(sqlite3) bundle = NULL;

	if (store_state(export->store, export->id) == SESSION_SAVING)
		return fail(error, "session %" PRId64 " is still being saved", export->id);
	format.schema = raw_format.schema;
	raw = sql_open(raw_path, &raw_format, error);
	bundle = raw ? sql_create(export->output->draft, &format, error) : NULL;
	return bundle && sql_script(bundle, BUNDLE_FILES_SCHEMA, error) &&
	       (export->pid ? excerpt_write(export, bundle, error)
			    : bundle_copy_tables(raw, bundle, UINT64_MAX, error)) &&
	       add_images(export, bundle, error) && sql_finish(g_steal_pointer(&bundle), error);
}
