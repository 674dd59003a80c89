/* Making a saved session out of a file that another program, or another Backtrail, wrote. */
#pragma once

#include "common/store/raw.h"
#include "daemon/worker/decode/decode.h"

/* Save @path, or standard input for "-", as a new session. Returns its stage, ready to decode. */
struct stage *import_session(const struct store *store, const char *path,
			     const struct decode_options *options, GError **error);

/* What is being imported. The path of what came through a pipe is gone after open(). */
struct import_source {
	const char *name; /* as the user gave it, for messages */
	const char *path;
	const char *directory; /* the one that was given, or that holds the file */
};

struct import_target {
	const struct stage *stage;
	sqlite3 *raw;
	const char *origin;
	struct decode_options options;
};

/* One kind of input. open() refuses whatever can be refused, so that a bad file uses up no id. */
struct importer {
	void *(*open)(const struct import_source *source, GError **error);
	bool (*write)(void *input, const struct import_target *target, GError **error);
	void (*close)(void *input);
};

extern const struct importer perf_importer, snapshot_importer, branch_list_importer,
	bundle_importer, spe_importer;

#define ZSTD_START "\x28\xb5\x2f\xfd"

/* Add a sentence to @notes, an array that frees its strings. */
void notes_add(GPtrArray *notes, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool notes_write(const GPtrArray *notes, sqlite3 *raw, GError **error);
