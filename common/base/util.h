/* What every file needs: GLib, errors, logging and cleanup by scope.
 *
 * A function that can fail returns false or NULL and describes the cause in its GError, in words
 * fit for the user. Only the programs' outer layers log. Running out of memory is fatal.
 */
#pragma once

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define EXIT_USAGE 2
#define EXIT_EXHAUSTED 71
#define UNUSED G_GNUC_UNUSED

/* Times are signed nanoseconds. NO_TIME is NULL in SQL; the other two are open bounds. */
#define NO_TIME INT64_MIN
#define TIME_MIN (INT64_MIN + 1)
#define TIME_MAX INT64_MAX
#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* @until less @from, or 0 if that is negative. This and time_add() stop at TIME_MAX. */
static inline int64_t time_between(int64_t from, int64_t until)
{
	int64_t span;

	if (until <= from)
		return 0;
	return __builtin_sub_overflow(until, from, &span) ? TIME_MAX : span;
}

static inline int64_t time_add(int64_t time, int64_t span)
{
	return __builtin_add_overflow(time, span, &time) ? TIME_MAX : time;
}

/* For sorting: -1, 0 or 1. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Hold a GMutex to the end of the scope. */
#define HOLD(mutex) UNUSED g_autoptr(GMutexLocker) held = g_mutex_locker_new(mutex)

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* AUTO(thing) struct thing *p; calls thing_free(p) at the end of the scope, unless p is NULL. */
#define AUTO(type) __attribute__((cleanup(type##_cleanup)))
#define DEFINE_AUTO(type)                                      \
	static inline void type##_cleanup(struct type **owner) \
	{                                                      \
		if (*owner)                                    \
			type##_free(*owner);                   \
	}

#define AUTO_FD __attribute__((cleanup(close_fd)))
/* Close *@fd unless it is negative, and set it to -1. Keeps errno. */
void close_fd(int *fd);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

/* In a function whose last named parameter is @format: set @text to the formatted arguments. */
#define FORMAT_ARGUMENTS(text, format)                   \
	do {                                             \
		va_list list;                            \
		va_start(list, format);                  \
		(text) = g_strdup_vprintf(format, list); \
		va_end(list);                            \
	} while (0)

/* Errors are in this domain. The code is an errno value, or 0 where none applies. */
#define BACKTRAIL_ERROR g_quark_from_static_string("backtrail")

/* Set @error and return false. fail_errno() appends ": " and the text of errno. */
void set_error(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void set_error_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
static inline bool failed(void)
{
	return false;
}
#define fail(error, ...) (set_error(error, 0, __VA_ARGS__), failed())
#define fail_errno(error, ...) (set_error_errno(error, __VA_ARGS__), failed())

/* Call it first. From then on, running out of memory or threads exits with EXIT_EXHAUSTED. */
void program_begin(const char *name);
G_NORETURN void out_of_memory(void);

/* What another library's allocator returned, which must not be NULL. */
static inline void *allocated(void *memory)
{
	if (!memory)
		out_of_memory();
	return memory;
}

/* One line on standard error, after the program's name, made safe with text_escape(). */
void log_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* A copy of untrusted @text that is safe on one line of a terminal or a log: control and
 * direction characters, and bytes that are not UTF-8, become \xNN.
 */
char *text_escape(const char *text);

/* Lower-case hexadecimal, two digits a byte. */
char *text_hex(const uint8_t *bytes, size_t size);

/* Write all of @data, or fail with errno set. */
bool write_all(int fd, const void *data, size_t size);

/* Make a file's bytes, or a directory's entries, durable. */
bool sync_path(const char *path, GError **error);

/* A new file in @directory that has no name, and so goes with its process. Returns -1 on failure,
 * with errno set.
 */
int open_nameless(const char *directory);
/* A path that leads to the file behind @fd. */
#define DESCRIPTOR_DIRECTORY "/proc/self/fd/"
char *descriptor_path(int fd);

/* The names in a directory. One that does not exist has none. */
GPtrArray *directory_names(const char *path, GError **error);

/* Remove @path and all that is under it, without following links. It need not exist. */
bool remove_tree(const char *path, GError **error);
