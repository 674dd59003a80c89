/* Sizes, durations and counts as people type and read them.
 *
 * Parsing ignores letter case and spaces, and takes fractions. Errors have the code EINVAL.
 */
#pragma once

#include "common/base/util.h"

/* "4096", "64M", "64 MiB", "1.5gb". Every prefix is a power of 1024. */
bool parse_size(const char *text, uint64_t *ret_bytes, GError **error);

/* "20ms", "1.5 s", "14 days", "1h 30m". Only zero may lack a unit. */
bool parse_duration(const char *text, int64_t *ret_ns, GError **error);

/* A moment of a session: a duration that may have a sign. A bare integer is nanoseconds, as SQL and
 * JSON give them.
 */
bool parse_time(const char *text, int64_t *ret_ns, GError **error);

/* Returned by value, so that format_size(n).text can be an argument of printf(). */
struct formatted {
	char text[32];
};

struct formatted format_size(uint64_t bytes);  /* "1.5 MiB" */
struct formatted format_duration(int64_t ns);  /* "1.25 ms"; "-" for NO_TIME */
struct formatted format_time(int64_t ns);      /* "-1.250300ms", exact; parse_time() reads it */
struct formatted format_count(uint64_t count); /* "475,163" */
