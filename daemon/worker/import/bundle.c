/* Importing a bundle, which may have been made to do harm.
 *
 * Its tables are copied value by value into a database of our own, and only that is queried. All is
 * checked on a trial copy first, so that a bad bundle uses up no id.
 */
#include <string.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/store/content.h"
#include "daemon/worker/formats/bundle_format.h"
#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/import/import.h"

/* Images may be mostly zeros, but a small file must not fill the disk. */
#define MAX_EXPANSION 200
#define MAX_TRACE_EXPANSION 1000
#define FREE_EXPANSION (1024 * MIB)

struct bundle {
	sqlite3 *db;
	uint64_t size;
	int scratch;	   /* the files, unpacked one after another */
	GHashTable *files; /* struct unpacked, by name */
	uint64_t unpacked;
};

struct unpacked {
	uint64_t offset, size;
	int64_t chunks;
};

static void bundle_close(void *input)
{
	struct bundle *bundle = input;

	sqlite3_close_v2(bundle->db);
	close_fd(&bundle->scratch);
	g_hash_table_unref(bundle->files);
	g_free(bundle);
}

static bool is_debug_name(const char *name)
{
	g_autofree char *image = g_strndup(name, CONTENT_NAME_LENGTH);

	return content_name_is_valid(image) &&
	       strcmp(name + CONTENT_NAME_LENGTH, CONTENT_DEBUG_SUFFIX) == 0;
}

static bool unpack_chunk(struct bundle *bundle, sqlite3_stmt *row, uint8_t *bytes, GError **error)
{
	const char *name = sql_text(row, 0, "");
	const void *packed = sqlite3_column_blob(row, 2);
	size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
				      (size_t)sqlite3_column_bytes(row, 2));
	struct unpacked *file = g_hash_table_lookup(bundle->files, name);

	if (!content_name_is_valid(name) && !is_debug_name(name))
		return fail(error, "it holds a file with the forbidden name '%.80s'", name);
	if (!file) {
		file = g_new0(struct unpacked, 1);
		file->offset = bundle->unpacked;
		g_hash_table_insert(bundle->files, g_strdup(name), file);
	}
	if (ZSTD_isError(size) || sql_int64(row, 1, -1) != file->chunks++ ||
	    file->offset + file->size != bundle->unpacked || file->size % RAW_CHUNK_SIZE ||
	    (!size && file->size))
		return fail(error, "its image %s is damaged", name);
	file->size += size;
	bundle->unpacked += size;
	return write_all(bundle->scratch, bytes, size) ||
	       fail_errno(error, "cannot unpack it in %s", g_get_tmp_dir());
}

/* From the headers of the zstd frames that @query gives, so before any is unpacked. */
static bool check_expansion(const struct bundle *bundle, sqlite3 *db, const char *query,
			    const char *what, unsigned factor, GError **error)
{
	g_autoptr(sqlite3_stmt) frames = sql_query(db, error, query, "");
	uint64_t total = 0;

	while (frames && sql_next(frames)) {
		const void *packed = sqlite3_column_blob(frames, 0);
		size_t size = (size_t)sqlite3_column_bytes(frames, 0);
		bool is_one = ZSTD_findFrameCompressedSize(packed, size) == size;

		total += MIN(is_one ? ZSTD_getFrameContentSize(packed, size) : UINT64_MAX,
			     RAW_CHUNK_SIZE);
		if (total > FREE_EXPANSION + factor * bundle->size)
			return fail(error, "its %s would unpack to over %u times its size", what,
				    factor);
	}
	return frames && sql_done(frames, error);
}

static bool unpack_files(struct bundle *bundle, GError **error)
{
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);
	g_autoptr(sqlite3_stmt) rows = NULL;
	bool exists;

	if (!bundle_check_table(bundle->db, "files", &exists, error) ||
	    !check_expansion(bundle, bundle->db, "SELECT data FROM files NOT INDEXED", "images",
			     MAX_EXPANSION, error))
		return false;
	rows = sql_query(bundle->db, error, "SELECT name, number, data FROM files NOT INDEXED", "");
	while (rows && sql_next(rows))
		if (!unpack_chunk(bundle, rows, bytes, error))
			return false;
	return rows && sql_done(rows, error);
}

/* Each query finds what no sound session has. */
static const struct {
	const char *problem, *query;
} checks[] = {
	{ "it does not describe one session",
	  "SELECT 1 WHERE (SELECT count(*) FROM session) != 1" },
	{ "a buffer has an unknown format",
	  "SELECT 1 FROM buffers WHERE id < 1 OR coalesce(framing, -1) NOT BETWEEN 0 AND 4"
	  " OR (framing = 4) != (id IN (SELECT buffer FROM spe_units))" },
	{ "a trace unit is not valid",
	  "SELECT 1 FROM units WHERE id < 1 OR coalesce(buffer, 0) NOT IN (SELECT id FROM buffers WHERE framing < 4)"
	  " OR coalesce(trace_id, 0) NOT BETWEEN 0 AND 127 OR cpu NOT BETWEEN 0 AND 32767"
	  " OR coalesce(profile, '') NOT IN ('A', 'R', 'M')" },
	{ "a run of trace is not valid",
	  "SELECT 1 FROM runs WHERE id < 1 OR coalesce(loss, -1) NOT BETWEEN 0 AND 4"
	  " OR coalesce(buffer, 0) NOT IN (SELECT id FROM buffers)"
	  " OR (unit IS NOT NULL AND NOT EXISTS"
	  " (SELECT 1 FROM units WHERE id = unit AND units.buffer = runs.buffer))"
	  " OR (unit IS NULL) = (SELECT framing = 0 FROM buffers WHERE id = buffer)"
	  " OR (SELECT count(*) FROM chunks WHERE run = id AND number BETWEEN 0 AND"
	  " (size - 1) / 262144) IS NOT (size + 262143) / 262144"
	  " OR (SELECT count(*) FROM chunks WHERE run = id) IS NOT (size + 262143) / 262144" },
	{ "its clock is not valid", "SELECT 1 FROM clock WHERE shift NOT BETWEEN 0 AND 63" },
	{ "an image is not valid",
	  "SELECT 1 FROM images WHERE id < 1 OR kind IS NULL OR path IS NULL" },
};
G_STATIC_ASSERT(RAW_CHUNK_SIZE == 262144 && RAW_SPE == 4 && RAW_LOSS_SNAPSHOT == 4);

static bool check_rows(sqlite3 *raw, GError **error)
{
	for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
		g_autoptr(sqlite3_stmt) query = sql_query(raw, error, checks[i].query, "");

		if (query && sql_next(query))
			return fail(error, "it is damaged: %s", checks[i].problem);
		if (!query || !sql_done(query, error))
			return false;
	}
	return true;
}

static bool check_trace(sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) chunks = sql_query(
		raw, error,
		"SELECT data, min(size - number * ?1, ?1) FROM chunks LEFT JOIN runs ON id = run",
		"l", (int64_t)RAW_CHUNK_SIZE);
	g_autofree uint8_t *bytes = g_malloc(RAW_CHUNK_SIZE);

	while (chunks && sql_next(chunks)) {
		const void *packed = sqlite3_column_blob(chunks, 0);
		size_t size = ZSTD_decompress(bytes, RAW_CHUNK_SIZE, packed,
					      (size_t)sqlite3_column_bytes(chunks, 0));

		if (ZSTD_isError(size) || (int64_t)size != sql_int64(chunks, 1, -1))
			return fail(error, "its trace is damaged");
	}
	return chunks && sql_done(chunks, error);
}

static bool check_image_names(const struct bundle *bundle, sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) names =
		sql_query(raw, error,
			  "SELECT content FROM images WHERE content IS NOT NULL"
			  " UNION SELECT symbols FROM images WHERE symbols IS NOT NULL",
			  "");

	while (names && sql_next(names)) {
		const char *name = sql_text(names, 0, "");

		if (!content_name_is_valid(name))
			return fail(error, "it refers to the forbidden name '%.80s'", name);
		if (!g_hash_table_contains(bundle->files, name))
			return fail(error, "it is damaged: it lacks its image %s", name);
	}
	return names && sql_done(names, error);
}

/* Hand each unpacked file to @take. */
typedef bool file_fn(const char *name, const char *bytes, size_t size, const struct stage *stage,
		     GError **error);

static bool for_each_file(const struct bundle *bundle, file_fn *take, const struct stage *stage,
			  GError **error)
{
	GHashTableIter files;
	void *name, *value;

	g_hash_table_iter_init(&files, bundle->files);
	while (g_hash_table_iter_next(&files, &name, &value)) {
		g_autoptr(GMappedFile) all =
			g_mapped_file_new_from_fd(bundle->scratch, false, error);
		const struct unpacked *file = value;

		if (!all ||
		    !take(name, file->size ? g_mapped_file_get_contents(all) + file->offset : "",
			  file->size, stage, error))
			return false;
	}
	return true;
}

static bool check_content(const char *name, const char *bytes, size_t size,
			  UNUSED const struct stage *stage, GError **error)
{
	g_autofree char *actual = is_debug_name(name) ? NULL : content_name(bytes, size);

	return !actual || strcmp(name, actual) == 0 ||
	       fail(error, "its image %s is damaged: the bytes do not match the name", name);
}

/* Nothing vouches for a debug file, so it stays out of the pool, which other sessions share. */
static bool add_file(const char *name, const char *bytes, size_t size, const struct stage *stage,
		     GError **error)
{
	g_autofree char *path = g_build_filename(stage->images, name, NULL);
	g_autofree char *added = NULL;

	if (is_debug_name(name))
		return g_file_set_contents_full(path, bytes, (gssize)size,
						G_FILE_SET_CONTENTS_DURABLE, 0644, error);
	added = stage_add_image(stage, bytes, size, error);
	return added;
}

static bool check_bundle(struct bundle *bundle, GError **error)
{
	g_autoptr(sqlite3) trial = scratch_database(raw_format.schema, error);

	return trial && bundle_copy_tables(bundle->db, trial, bundle->size, error) &&
	       check_rows(trial, error) &&
	       check_expansion(bundle, trial,
			       "SELECT data FROM chunks UNION ALL SELECT data FROM sample_chunks"
			       " UNION ALL SELECT data FROM wait_chunks",
			       "trace", MAX_TRACE_EXPANSION, error) &&
	       check_trace(trial, error) && unpack_files(bundle, error) &&
	       check_image_names(bundle, trial, error) &&
	       for_each_file(bundle, check_content, NULL, error);
}

static void *open_and_check(const struct import_source *source, GError **error)
{
	struct bundle *bundle = g_new0(struct bundle, 1);
	struct stat status;

	bundle->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	bundle->size = stat(source->path, &status) == 0 ? (uint64_t)status.st_size : 0;
	bundle->scratch = scratch_open(error);
	bundle->db = bundle->scratch < 0 ? NULL : bundle_open(source->path, error);
	if (!bundle->db || !check_bundle(bundle, error))
		g_clear_pointer(&bundle, bundle_close);
	return bundle;
}

static bool bundle_write(void *input, const struct import_target *target, GError **error)
{
	const struct bundle *bundle = input;

	return bundle_copy_tables(bundle->db, target->raw, bundle->size, error) &&
	       check_rows(target->raw, error) && check_image_names(bundle, target->raw, error) &&
	       sql_run(target->raw, error, "UPDATE session SET id = ?", "l", target->stage->id) &&
	       for_each_file(bundle, add_file, target->stage, error);
}

const struct importer bundle_importer = { open_and_check, bundle_write, bundle_close };
