#include "common/base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

void close_fd(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

void set_error(GError **error, int code, const char *format, ...)
{
	g_autofree char *text = NULL;

	FORMAT_ARGUMENTS(text, format);
	g_set_error_literal(error, BACKTRAIL_ERROR, code, text);
}

void set_error_errno(GError **error, const char *format, ...)
{
	g_autofree char *text = NULL;
	int code = errno;

	FORMAT_ARGUMENTS(text, format);
	set_error(error, code, "%s: %s", text, g_strerror(code));
}

G_NORETURN static void exit_exhausted(const char *cause)
{
	dprintf(STDERR_FILENO, "%s: %s\n", program_invocation_short_name, cause);
	_exit(EXIT_EXHAUSTED);
}

void out_of_memory(void)
{
	exit_exhausted("out of memory");
}

/* GLib's own report takes locks that the failed call may hold, and then hangs. */
static void glib_failed(UNUSED const char *domain, UNUSED GLogLevelFlags level, const char *message,
			UNUSED void *context)
{
	exit_exhausted(message);
}

void program_begin(const char *name)
{
	g_set_prgname(name);
	setlocale(LC_CTYPE, "C.UTF-8");
	g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL | G_LOG_FLAG_RECURSION,
			  glib_failed, NULL);
}

static void log_line(const char *prefix, const char *text)
{
	g_autofree char *safe = text_escape(text);

	fprintf(stderr, "%s: %s%s\n", g_get_prgname() ?: program_invocation_short_name, prefix,
		safe);
}

void log_error(const char *format, ...)
{
	g_autofree char *text = NULL;

	FORMAT_ARGUMENTS(text, format);
	log_line("", text);
}

void log_warning(const char *format, ...)
{
	g_autofree char *text = NULL;

	FORMAT_ARGUMENTS(text, format);
	log_line("warning: ", text);
}

static bool is_harmless(gunichar character)
{
	GUnicodeType type = g_unichar_type(character);

	return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
	       type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *text_escape(const char *text)
{
	GString *safe = g_string_sized_new(strlen(text));

	while (*text) {
		gunichar character = g_utf8_get_char_validated(text, -1);

		if (g_unichar_validate(character) && is_harmless(character)) {
			g_string_append_unichar(safe, character);
			text = g_utf8_next_char(text);
		} else {
			g_string_append_printf(safe, "\\x%02x", (uint8_t)*text++);
		}
	}
	return g_string_free(safe, false);
}

char *text_hex(const uint8_t *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	char *text = g_malloc0(2 * size + 1);

	for (size_t i = 0; i < size; i++) {
		text[2 * i] = digits[bytes[i] >> 4];
		text[2 * i + 1] = digits[bytes[i] & 15];
	}
	return text;
}

bool write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));

		if (n < 0)
			return false;
		done += (size_t)n;
	}
	return true;
}

bool sync_path(const char *path, GError **error)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return (fd >= 0 && fsync(fd) == 0) || fail_errno(error, "cannot write %s to disk", path);
}

int open_nameless(const char *directory)
{
	g_autofree char *path = g_build_filename(directory, ".backtrail-XXXXXX", NULL);
	int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP && (fd = mkostemp(path, O_CLOEXEC)) >= 0)
		unlink(path);
	return fd;
}

char *descriptor_path(int fd)
{
	return g_strdup_printf(DESCRIPTOR_DIRECTORY "%d", fd);
}

GPtrArray *directory_names(const char *path, GError **error)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
	DIR *directory = opendir(path);

	for (struct dirent *entry; directory && (errno = 0, entry = readdir(directory));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			g_ptr_array_add(names, g_strdup(entry->d_name));
	if (errno && errno != ENOENT) {
		set_error_errno(error, "cannot read %s", path);
		g_clear_pointer(&names, g_ptr_array_unref);
	}
	if (directory)
		closedir(directory);
	return names;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *place)
{
	return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

bool remove_tree(const char *path, GError **error)
{
	if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
		return fail_errno(error, "cannot remove %s", path);
	return true;
}
