#include "daemon/worker/export/symfs.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/undo.h"
#include "common/cli/output_guard.h"
#include "common/store/content.h"
#include "daemon/worker/formats/perf_format.h"
#include "daemon/worker/symbols/symbols.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

struct symfs {
	const struct export *export;
	char *directory;
	GStringChunk *strings;
	GHashTable *names;    /* by image */
	GHashTable *contents; /* by name; a directory has the empty one */
};

struct symfs *symfs_new(const struct export *export, const char *directory)
{
	struct symfs *symfs = g_new(struct symfs, 1);

	symfs->export = export;
	symfs->directory = g_strdup(directory);
	symfs->strings = g_string_chunk_new(4 * KIB);
	symfs->names = g_hash_table_new(NULL, NULL);
	symfs->contents = g_hash_table_new(g_str_hash, g_str_equal);
	return symfs;
}

void symfs_free(struct symfs *symfs)
{
	if (!symfs)
		return;
	g_free(symfs->directory);
	g_string_chunk_free(symfs->strings);
	g_hash_table_unref(symfs->names);
	g_hash_table_unref(symfs->contents);
	g_free(symfs);
}

static bool claim(struct symfs *symfs, const char *name, size_t length, const char *content)
{
	g_autofree char *part = g_strndup(name, length);
	const char *holder = g_hash_table_lookup(symfs->contents, part);

	if (!holder)
		g_hash_table_insert(symfs->contents,
				    g_string_chunk_insert_const(symfs->strings, part),
				    g_string_chunk_insert_const(symfs->strings, content));
	return !holder || strcmp(holder, content) == 0;
}

/* @name has no "..", so it stays inside. */
static bool claim_own(struct symfs *symfs, const char *name, const char *content)
{
	const char *slash = name;

	if (!name[1] || strlen(name) > PATH_MAX / 2 ||
	    g_str_has_prefix(name, MADE_UP_DIRECTORY "/") || strcmp(name, MADE_UP_DIRECTORY) == 0)
		return false;
	for (const char *next; (next = strchr(slash + 1, '/')); slash = next)
		if (next - slash > NAME_MAX || !claim(symfs, name, (size_t)(next - name), ""))
			return false;
	return strlen(slash) < NAME_MAX - sizeof(".debug.XXXXXX") &&
	       claim(symfs, name, strlen(name), content);
}

/* perf treats a name in brackets specially, and takes kernel code only for a module's. */
static char *make_up_name(int64_t id, const char *kind, const char *path)
{
	g_autofree char *base = g_path_get_basename(path);
	bool in_kernel = strcmp(kind, "kernel") == 0 || strcmp(kind, "module") == 0 ||
			 strcmp(kind, "bpf") == 0;

	g_strcanon(base, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+_", '_');
	return g_strdup_printf(MADE_UP_DIRECTORY "/%.100s_%" PRId64 "%s", base + strspn(base, "_"),
			       id, in_kernel ? ".ko" : "");
}

static bool is_new(const char *path)
{
	struct stat status;

	return lstat(path, &status) < 0 && errno == ENOENT;
}

bool symfs_make_directory(const char *path, GError **error)
{
	g_autofree char *whole = g_strconcat(path, "/", NULL);

	for (char *end = whole; (end = strchr(end + 1, '/')); *end = '/') {
		*end = '\0';
		if (is_new(whole))
			undo_add(whole);
	}
	return g_mkdir_with_parents(path, 0700) == 0 || fail_errno(error, "cannot create %s", path);
}

static bool copy_in(const struct symfs *symfs, const char *from, const char *name, GError **error)
{
	g_autofree char *to = g_build_filename(symfs->directory, name, NULL);
	g_autofree char *parent = g_path_get_dirname(to);
	g_autoptr(GMappedFile) file = g_mapped_file_new(from, false, error);
	AUTO(output_file) struct output_file *output = NULL;

	if (!file ||
	    !output_spares_sessions(to, symfs->export->store, symfs->export->store_option, error) ||
	    !symfs_make_directory(parent, error))
		return false;
	if (is_new(to))
		undo_add(to);
	output = output_file_open(to, OUTPUT_PART, error);
	if (output)
		fwrite(g_mapped_file_get_contents(file) ?: "", 1, g_mapped_file_get_length(file),
		       output->stream);
	return output && output_file_commit(output, error);
}

static bool copy_image(const struct symfs *symfs, const char *content, const char *debug_file,
		       const char *name, GError **error)
{
	g_autofree char *images = store_file(symfs->export->store, symfs->export->id, "images");
	g_autofree char *file = g_build_filename(images, content, NULL);
	g_autofree char *carried = g_strconcat(file, CONTENT_DEBUG_SUFFIX, NULL);
	g_autofree char *debug_name = g_strconcat(DEBUG_DIRECTORY, name, ".debug", NULL);
	g_autofree char *build_id = NULL;

	if (!content_name_is_valid(content))
		return fail(error, "the session is damaged: an image is called '%.80s'", content);
	if (g_file_test(carried, G_FILE_TEST_IS_REGULAR))
		debug_file = carried;
	return copy_in(symfs, file, name, error) &&
	       (!debug_file || !elf_identify(debug_file, &build_id) ||
		copy_in(symfs, debug_file, debug_name, error));
}

const char *symfs_add(struct symfs *symfs, int64_t id, GError **error)
{
	char *known = g_hash_table_lookup(symfs->names, GSIZE_TO_POINTER(id));
	g_autoptr(sqlite3_stmt) row = NULL;
	g_autofree char *name = NULL;
	const char *kind, *path, *content;

	if (known)
		return known;
	row = sql_query(symfs->export->session->db, error,
			"SELECT kind, path, content, debug_file FROM images WHERE id = ?", "l", id);
	if (!row)
		return NULL;
	sql_next(row);
	kind = sql_text(row, 0, ""), path = sql_text(row, 1, ""), content = sql_text(row, 2, "");
	name = g_canonicalize_filename(path + strspn(path, "/"), "/");
	if (strcmp(kind, "file") != 0 || !claim_own(symfs, name, content)) {
		g_free(name);
		name = make_up_name(id, kind, path);
	}
	if (symfs->directory && !copy_image(symfs, content, sql_text(row, 3, NULL), name, error))
		return NULL;
	known = g_string_chunk_insert_const(symfs->strings, name);
	g_hash_table_insert(symfs->names, GSIZE_TO_POINTER(id), known);
	return known;
}
