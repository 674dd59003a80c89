/* Writing a history into ID.raw, for capture and for imports.
 *
 * Changes may be added in any order: they take effect by time, and those of one time in the order
 * of adding. Nothing is kept in memory. Where records have no times, count them instead
 * (raw_session.ordinal_times). A snapshot directory needs a CHANGE_MAP at TIME_MIN for each dump,
 * with the unit's memory_tid as pid and tid; later ones replace what they overlap.
 */
#pragma once

#include "common/base/file_stamp.h"
#include "common/base/sql.h"
#include "common/history/change.h"

struct history_writer;

/* A row of `images`: see common/store/raw_schema.c. Only `kind` and `path` must be set. */
struct history_image {
	const char *kind, *path, *build_id;
	const char *content, *missing;
	bool late;
	const char *symbols, *symbols_format;
	uint64_t address;
	const struct file_stamp *stamp; /* of a file without content that may be read in place */
};

/* Free the writer before @raw is given to sql_finish(). */
struct history_writer *history_writer_new(sqlite3 *raw);
void history_writer_free(struct history_writer *writer);
DEFINE_AUTO(history_writer)

/* Returns the image's id, or 0 on failure. Add each file once: two mappings hold the same bytes
 * only if they have the same id.
 */
int64_t history_add_image(struct history_writer *writer, const struct history_image *image,
			  GError **error);

bool history_add(struct history_writer *writer, const struct change *change, GError **error);

/* Add each switch once. A tid that is not known is -1. */
bool history_add_switch(struct history_writer *writer, int cpu, int64_t at_ns, int prev_tid,
			int next_tid, GError **error);
/* Every switch of @cpu in [@from_ns, @until_ns] was added. */
bool history_add_switch_span(struct history_writer *writer, int cpu, int64_t from_ns,
			     int64_t until_ns, GError **error);
