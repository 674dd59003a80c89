#include "daemon/worker/model/image_search.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/content.h"
#include "daemon/worker/formats/perf_format.h"
#include "daemon/worker/symbols/elf_file.h"
#include "daemon/worker/symbols/reach.h"

#define SUPPLY "`backtrail decode SESSION --symfs DIR`"

/* Some writers pad a build id with zeros. */
static bool build_ids_match(const char *recorded, const char *found)
{
	size_t length = found ? strlen(found) : 0;

	return length && g_ascii_strncasecmp(recorded, found, length) == 0 &&
	       !recorded[length + strspn(recorded + length, "0")];
}

static bool is_kernel(const struct image *image)
{
	return strcmp(image->public.kind, "kernel") == 0 ||
	       strcmp(image->public.kind, "module") == 0 || strcmp(image->public.kind, "bpf") == 0;
}

/* `export --format perf` writes such code as it ran, and in no format. */
static bool is_exported_code(const struct image *image)
{
	return g_regex_match_simple("^" MADE_UP_DIRECTORY "/[\\w+]*_\\d+(\\.ko)?$",
				    image->public.path, G_REGEX_RAW, 0);
}

/* The kernel rewrites its own branches as it runs, so its files would give wrong paths. */
static bool may_be_a_file(const struct image *image)
{
	return (strcmp(image->public.kind, "file") == 0 && image->public.path[0] != '[') ||
	       strcmp(image->public.kind, "vdso") == 0 || is_exported_code(image);
}

static void add_by_build_id(GPtrArray *paths, const char *root, const char *id, const char *leaf)
{
	if (id && strlen(id) > 2 && strspn(id, "0123456789abcdef") == strlen(id))
		g_ptr_array_add(paths,
				g_strdup_printf("%s/.build-id/%.2s/%s%s", root, id, id + 2, leaf));
}

/* Two programs can have one build id. */
static bool may_be_at(const struct image *image, const char *path)
{
	struct stat status;

	return !image->stamp.size ||
	       (stat(path, &status) == 0 && (uint64_t)status.st_size == image->stamp.size &&
		timespec_ns(status.st_mtim) == image->stamp.modified_ns);
}

/* Without --symfs only a build id can show that a file of this machine is the traced one; a file
 * at the same path is tried all the same in an import, as perf does, and the trace checks it.
 */
static GPtrArray *candidates(const struct image *image, const struct decode_options *options)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_autofree char *perf_cache = g_build_filename(g_get_home_dir(), ".debug", NULL);
	g_autofree char *path = g_canonicalize_filename(image->public.path, "/");
	g_autofree char *name = g_path_get_basename(path);
	const char *id = image->public.build_id;
	const char *cached_name = strcmp(image->public.kind, "vdso") == 0 ? "/vdso" : "/elf";

	if (options->symfs) {
		g_ptr_array_add(paths, g_build_filename(options->symfs, path, NULL));
		add_by_build_id(paths, options->symfs, id, "");
		add_by_build_id(paths, options->symfs, id, cached_name);
		g_ptr_array_add(paths, g_build_filename(options->symfs, name, NULL));
	}
	add_by_build_id(paths, perf_cache, id, cached_name);
	if (id ? may_be_at(image, path)
	       : !options->symfs && !image->why_absent && !image->earlier_content)
		g_ptr_array_add(paths, g_steal_pointer(&path));
	return paths;
}

static bool keep_file(struct image *image, const char *path, const char *directory,
		      const char *pool, GError **error)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	g_autofree char *name = NULL, *from = NULL, *to = NULL;
	AUTO_FD int pin = -1;

	if (fd < 0)
		return fail_errno(error, "cannot read %s", path);
	name = content_add_fd(pool, fd, &pin, error);
	if (!name)
		return false;
	from = g_build_filename(pool, name, NULL);
	to = g_build_filename(directory, name, NULL);
	if (link(from, to) < 0 && errno != EEXIST)
		return fail_errno(error, "cannot link %s", from);
	image->content = g_steal_pointer(&name);
	return true;
}

static char *absence_advice(const struct image *image)
{
	const char *path = image->public.path;
	g_autofree char *why =
		image->why_absent ? g_strdup_printf(" (%s)", image->why_absent) : g_strdup("");

	if (strcmp(image->public.kind, "dump") == 0 && image->why_absent)
		return g_strdup(image->why_absent);
	if (is_exported_code(image))
		return g_strdup_printf("%s is missing; give the export's FILE.symfs to " SUPPLY,
				       path);
	if (is_kernel(image))
		return g_strdup_printf("the kernel's code %s is missing%s%s", path, why,
				       *why ? ""
					    : "; `perf record --kcore` saves it with the trace");
	if (strcmp(image->public.kind, "vdso") == 0)
		return g_strdup_printf(
			"the vdso is missing%s; `perf record` keeps it in ~/.debug on the traced machine: copy that directory and run " SUPPLY,
			why);
	if (!may_be_a_file(image))
		return g_strdup_printf("the code of %s is missing%s", path, why);
	return g_strdup_printf("%s is missing%s; put it at DIR/%s and run " SUPPLY, path, why,
			       path + strspn(path, "/"));
}

char *image_mismatch_advice(const struct image *image)
{
	return g_strdup_printf(
		"%s does not match the trace; if it is not the build that ran, supply that with " SUPPLY,
		image->public.path);
}

char *image_shortfall_advice(const struct image *image)
{
	g_autofree char *shortfall =
		strcmp(image->public.kind, "file") == 0 && !is_exported_code(image)
			? elf_shortfall(image->public.file)
			: NULL;

	return shortfall ? g_strdup_printf("%s %s; supply the whole file with " SUPPLY,
					   image->public.path, shortfall)
			 : NULL;
}

static bool is_cut_short(const char *path)
{
	g_autofree char *shortfall = elf_shortfall(path);

	return shortfall;
}

static bool was_found_whole(const struct image *image, const char *directory)
{
	g_autofree char *path = image->earlier_content
					? g_build_filename(directory, image->earlier_content, NULL)
					: NULL;

	return path && !is_cut_short(path);
}

enum fit { FIT_NONE, FIT_UNUSABLE, FIT_OTHER_BUILD, FIT_CUT_SHORT, FIT_WHOLE };

static enum fit judge(const struct image *image, const char *path, const char *symfs)
{
	const char *recorded = image->public.build_id;
	g_autofree char *found = NULL;
	bool is_arm = elf_identify(path, &found);
	struct stat status;

	if (!recorded && is_exported_code(image) && g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return FIT_WHOLE;
	/* Samples come from other machines too, whose files only a build id can vouch for. */
	if (recorded ? build_ids_match(recorded, found) : is_arm)
		return is_cut_short(path) ? FIT_CUT_SHORT : FIT_WHOLE;
	if (is_arm)
		return FIT_OTHER_BUILD;
	/* A file of this machine that merely has the same path is not worth a word. */
	return symfs && g_str_has_prefix(path, symfs) && lstat(path, &status) == 0 ? FIT_UNUSABLE
										   : FIT_NONE;
}

static char *refusal_advice(const struct image *image, const char *path, enum fit fit)
{
	g_autofree char *shortfall = elf_shortfall(path);

	if (fit == FIT_OTHER_BUILD && !shortfall)
		return g_strdup_printf(
			"%s does not match the trace and was not used: it lacks the recorded build id %s; supply that build with " SUPPLY,
			path, image->public.build_id);
	return g_strdup_printf(
		"%s was found but not used: %s %s%s%s; supply the file that ran with " SUPPLY,
		image->public.path, path, shortfall ?: elf_refusal(path),
		image->public.build_id ? ", and lacks the recorded build id " : "",
		image->public.build_id ?: "");
}

bool image_search(struct image *image, const char *directory, const struct decode_options *options,
		  GError **error)
{
	g_autoptr(GPtrArray) paths = options->pool && may_be_a_file(image)
					     ? candidates(image, options)
					     : g_ptr_array_new();
	enum fit best = FIT_NONE;
	const char *path = NULL;

	image->unproven = !image->public.build_id;
	for (unsigned i = 0; i < paths->len && best != FIT_WHOLE; i++) {
		enum fit fit = judge(image, paths->pdata[i], options->symfs);

		if (fit > best) {
			best = fit;
			path = paths->pdata[i];
		}
	}
	/* What is there of a file still decodes, but any whole one is better. */
	if (best == FIT_WHOLE || (best == FIT_CUT_SHORT && !was_found_whole(image, directory)))
		return keep_file(image, path, directory, options->pool, error);
	if (image->earlier_content) {
		image->content = g_strdup(image->earlier_content);
		return true;
	}
	image->state = best == FIT_OTHER_BUILD ? IMAGE_MISMATCH : IMAGE_MISSING;
	if (path)
		image->problem = refusal_advice(image, path, best);
	else if (!image_is_probe_page(image))
		image->problem = absence_advice(image);
	return true;
}

const char *image_find_in_place(const struct image *image)
{
	const char *path = image->public.path;
	struct stat status;

	if (!image->stamp.size)
		return NULL;
	if (fstat(STDIN_FILENO, &status) == 0 && file_has_stamp(&status, &image->stamp))
		return LENT_FILE;
	return path[0] == '/' && path_answers(path) && stat(path, &status) == 0 &&
			       file_has_stamp(&status, &image->stamp) && access(path, R_OK) == 0
		       ? path
		       : NULL;
}

bool image_is_in_symfs(const struct image *image, const struct decode_options *options)
{
	g_autoptr(GPtrArray) paths = candidates(image, options);

	for (unsigned i = 0; i < paths->len; i++)
		if (g_str_has_prefix(paths->pdata[i], options->symfs) &&
		    judge(image, paths->pdata[i], options->symfs) == FIT_WHOLE)
			return true;
	return false;
}
