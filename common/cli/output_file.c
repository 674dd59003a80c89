#include "common/cli/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/undo.h"

#define COPY_SIZE (64 * KIB)

bool output_is_standard(const char *path)
{
	return !path || strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
}

bool output_leaves_room_for_json(const char *path, const char *format, GError **error)
{
	if (output_is_standard(path))
		set_error(error, EINVAL,
			  "the format %s is not JSON: drop --json, or name a file with -o", format);
	return !output_is_standard(path);
}

static bool take_draft(struct output_file *output, int fd, const char *place, GError **error)
{
	if (fd < 0)
		return fail_errno(error, "cannot write %s", place);
	output->draft = g_strdup(output->hidden) ?: descriptor_path(fd);
	output->stream = allocated(fdopen(fd, "w+"));
	return true;
}

static const char *choose_hidden_name(struct output_file *output)
{
	g_autofree char *directory = g_path_get_dirname(output->path);
	g_autofree char *unique = g_uuid_string_random();

	output->hidden = g_strconcat(directory, "/.backtrail-", unique, NULL);
	undo_add(output->hidden);
	return output->hidden;
}

static bool open_beside(struct output_file *output, const char *path, unsigned flags,
			GError **error)
{
	const mode_t mode = flags & OUTPUT_PRIVATE ? 0600 : 0666;
	g_autofree char *directory = NULL;
	int fd = -1;

	output->path = (output->is_part ? NULL : realpath(path, NULL)) ?: g_strdup(path);
	directory = g_path_get_dirname(output->path);
	if (access(DESCRIPTOR_DIRECTORY, F_OK) == 0)
		fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
	if (fd < 0)
		fd = open(choose_hidden_name(output), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	return take_draft(output, fd, output->name, error);
}

static bool open_in_place(struct output_file *output, FILE *stream, unsigned flags, GError **error)
{
	if (!stream)
		return fail_errno(error, "cannot write %s", output->name);
	output->stream = stream;
	if (flags & OUTPUT_BINARY && isatty(fileno(stream))) {
		set_error(error, EINVAL, "this format is not text: name a file with -o");
		return false;
	}
	if (!(flags & OUTPUT_SEEKABLE))
		return true;
	output->destination = g_steal_pointer(&output->stream);
	return take_draft(output, open_nameless(g_get_tmp_dir()), g_get_tmp_dir(), error);
}

struct output_file *output_file_open(const char *path, unsigned flags, GError **error)
{
	AUTO(output_file) struct output_file *output = g_new0(struct output_file, 1);
	bool is_stdout = output_is_standard(path);
	struct stat status;
	bool opened;

	output->name = g_strdup(is_stdout ? "the output" : path);
	output->is_part = flags & OUTPUT_PART;
	if (is_stdout)
		opened = open_in_place(output, fdopen(dup(STDOUT_FILENO), "w"), flags, error);
	else if (!output->is_part && stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		opened = open_in_place(output, fopen(path, "we"), flags, error);
	else
		opened = open_beside(output, path, flags, error);
	return opened ? g_steal_pointer(&output) : NULL;
}

static bool flush(FILE *stream)
{
	return fflush(stream) == 0 && !ferror(stream);
}

static bool copy_draft(struct output_file *output)
{
	g_autofree char *buffer = g_malloc(COPY_SIZE);
	size_t size;

	rewind(output->stream);
	while ((size = fread(buffer, 1, COPY_SIZE, output->stream)) > 0)
		if (fwrite(buffer, 1, size, output->destination) != size)
			return false;
	return !ferror(output->stream) && flush(output->destination);
}

static bool link_draft(const struct output_file *output, const char *path)
{
	return linkat(AT_FDCWD, output->draft, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Only a rename replaces a file, and that needs a name to start from. */
static bool name_draft(struct output_file *output)
{
	if (!output->hidden && link_draft(output, output->path))
		return true;
	if (!output->hidden && (errno != EEXIST || !link_draft(output, choose_hidden_name(output))))
		return false;
	return rename(output->hidden, output->path) == 0;
}

bool output_file_commit(struct output_file *output, GError **error)
{
	if (!flush(output->stream) || (output->destination && !copy_draft(output)) ||
	    (output->path && !name_draft(output)))
		return fail_errno(error, "cannot write %s", output->name);
	if (!output->is_part)
		undo_forget();
	return true;
}

void output_file_free(struct output_file *output)
{
	if (!output)
		return;
	g_clear_pointer(&output->stream, fclose);
	g_clear_pointer(&output->destination, fclose);
	if (!output->is_part)
		undo_run();
	g_free(output->hidden);
	g_free(output->draft);
	g_free(output->path);
	g_free(output->name);
	g_free(output);
}
