#include "daemon/worker/import/import.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/worker/formats/branch_list.h"
#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/import/perf_file.h"

#define HEAD_SIZE 32

void notes_add(GPtrArray *notes, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	g_ptr_array_add(notes, g_strdup_vprintf(format, list));
	va_end(list);
}

bool notes_write(const GPtrArray *notes, sqlite3 *raw, GError **error)
{
	for (unsigned i = 0; i < notes->len; i++)
		if (!raw_add_note(raw, notes->pdata[i], error))
			return false;
	return true;
}

/* How a file begins, and either what reads it or why nothing does. */
static const struct signature {
	const char *start;
	const struct importer *importer;
	const char *refusal;
} signatures[] = {
	{ PERF_MAGIC, &perf_importer, NULL },
	{ BRANCH_LIST_MAGIC, &branch_list_importer, NULL },
	{ BRANCH_LIST_BARE_START, &branch_list_importer, NULL },
	{ "SQLite format 3", &bundle_importer, NULL },
	{ "2ELIFREP", NULL, "was recorded on a big-endian machine, which is not supported" },
	{ "PERFFILE", NULL, "is in perf's first format, which holds no trace" },
	{ "\x1f\x8b", NULL, "is compressed with gzip: unpack it first" },
	{ ZSTD_START, &branch_list_importer, NULL },
	{ "\3757zXZ", NULL, "is compressed with xz: unpack it first" },
	{ "BZh", NULL, "is compressed with bzip2: unpack it first" },
	{ "PK\3\4", NULL, "is a zip archive: unpack it first" },
};

/* simpleperf can save a branch list in place of the trace. */
static bool holds_branch_list(const char *path)
{
	AUTO(perf_file) struct perf_file *file = perf_file_open(path, NULL);

	return file && file->features[FEATURE_BRANCH_LIST].size;
}

static const struct importer *choose_importer(const struct import_source *source, int fd,
					      GError **error)
{
	const char *refusal =
		"is not a perf.data, an Arm snapshot directory, a branch list or a bundle";
	char head[HEAD_SIZE] = "";
	ssize_t size = pread(fd, head, sizeof(head) - 1, 0);

	if (size < 0) {
		set_error_errno(error, "cannot read %s", source->name);
		return NULL;
	}
	/* Its bytes may begin in any way. */
	if (size && !g_str_has_prefix(head, PERF_MAGIC) &&
	    g_regex_match_simple("\\.spe$", source->name, G_REGEX_CASELESS | G_REGEX_RAW, 0))
		return &spe_importer;
	if (g_str_has_prefix(head, PERF_MAGIC) && holds_branch_list(source->path))
		return &branch_list_importer;
	for (size_t i = 0; i < G_N_ELEMENTS(signatures); i++) {
		const struct signature *signature = &signatures[i];

		if (g_str_has_prefix(head, signature->start) && signature->importer)
			return signature->importer;
		if (g_str_has_prefix(head, signature->start))
			refusal = signature->refusal;
		else if (*head && size == (ssize_t)strlen(head) &&
			 g_str_has_prefix(signature->start, head))
			refusal = "is cut short within its header";
	}
	if (g_str_has_suffix(source->path, ".ini"))
		return &snapshot_importer;
	set_error(error, 0, "%s %s", source->name, size ? refusal : "is empty");
	return NULL;
}

/* The file that stands for a directory: a snapshot's index, or perf's data. */
static char *find_in_directory(const char *directory, GError **error)
{
	static const char *const names[] = { "snapshot.ini", "data", "perf.data" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		g_autofree char *path = g_build_filename(directory, names[i], NULL);

		if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
			return g_steal_pointer(&path);
	}
	set_error(
		error, 0,
		"%s holds neither the snapshot.ini of an Arm snapshot nor the data of perf record",
		directory);
	return NULL;
}

/* Open @path so that it can be read at any offset. A pipe is copied to @ret_copy for that. */
static int open_seekable(const char *path, char **ret_copy, GError **error)
{
	bool is_stdin = strcmp(path, "-") == 0;
	AUTO_FD int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		set_error_errno(error, "cannot read %s", path);
		return -1;
	}
	if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
		set_error(error, 0, "%s is a device, not a file or a pipe",
			  is_stdin ? "standard input" : path);
		return -1;
	}
	return S_ISREG(status.st_mode) && !is_stdin ? g_steal_fd(&fd)
						    : scratch_copy(fd, ret_copy, error);
}

static void *open_input(const char *name, const char *file, const struct importer **ret_importer,
			GError **error)
{
	g_autofree char *copy = NULL, *directory = g_path_get_dirname(file);
	AUTO_FD int fd = open_seekable(file, &copy, error);
	struct import_source source = { name, copy ?: file, directory };
	void *input = NULL;

	if (fd < 0)
		return NULL;
	*ret_importer = choose_importer(&source, fd, error);
	if (*ret_importer && !(input = (*ret_importer)->open(&source, error)))
		g_prefix_error(error, "cannot import %s: ", name);
	return input;
}

static struct stage *save(const struct store *store, const struct importer *importer, void *input,
			  struct import_target *target, GError **error)
{
	AUTO(stage) struct stage *stage = stage_new_session(store, error);
	g_autoptr(sqlite3) raw = stage ? raw_create(stage->raw, error) : NULL;

	target->stage = stage;
	target->raw = raw;
	if (!raw || !importer->write(input, target, error) ||
	    !sql_finish(g_steal_pointer(&raw), error) || !stage_publish_raw(stage, error))
		return NULL;
	return g_steal_pointer(&stage);
}

struct stage *import_session(const struct store *store, const char *path,
			     const struct decode_options *options, GError **error)
{
	bool is_stdin = strcmp(path, "-") == 0;
	g_autofree char *origin = is_stdin ? NULL : g_canonicalize_filename(path, NULL);
	g_autofree char *file = !is_stdin && g_file_test(path, G_FILE_TEST_IS_DIR)
					? find_in_directory(path, error)
					: g_strdup(path);
	const char *name = is_stdin ? "standard input" : path;
	struct import_target target = { .origin = origin, .options = *options };
	const struct importer *importer = NULL;
	void *input = file ? open_input(name, file, &importer, error) : NULL;
	struct stage *stage;

	if (!input)
		return NULL;
	stage = save(store, importer, input, &target, error);
	importer->close(input);
	if (!stage)
		g_prefix_error(error, "cannot import %s: ", name);
	return stage;
}
