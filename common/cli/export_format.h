/* The formats of `backtrail export`. The client writes those that need only ID.db, and the worker
 * those that need the trace or the binaries.
 */
#pragma once

#include "common/base/util.h"

enum export_kind {
	EXPORT_HTML,
	EXPORT_PERFETTO,
	EXPORT_FOLDED,
	EXPORT_NDJSON,
	EXPORT_SQLITE,
	EXPORT_BUNDLE,
	EXPORT_PERF,
	EXPORT_AUTOFDO,
	EXPORT_BRANCH_LIST,
	EXPORT_LCOV,
	EXPORT_RANGES,
	EXPORT_SPE_RECORDS,
	N_EXPORT_KINDS,
};

enum export_trait {
	BY_WORKER = 1 << 0,
	PRINTS_JSON = 1 << 1,
	NEEDS_NO_DECODE = 1 << 2,
	NEEDS_TRACE = 1 << 3,
	TAKES_STREAM = 1 << 4,
	TAKES_IMAGE = 1 << 5,
	TAKES_SYMFS = 1 << 6,
	NEEDS_SPE = 1 << 7,
	TAKES_SOURCE = 1 << 8,
};

struct export_format {
	enum export_kind kind;
	const char *name, *summary;
	unsigned traits;
	unsigned output_flags; /* for output_file_open() */
};

extern const struct export_format export_formats[N_EXPORT_KINDS];

/* NULL if there is none of this name, or @name is NULL. */
const struct export_format *export_format_find(const char *name);
/* For --help: @heading, a line for each format that has all of @traits, and @footer. */
char *export_formats_describe(const char *heading, unsigned traits, const char *footer);
