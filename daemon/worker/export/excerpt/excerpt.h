/* The tables of a bundle that holds one process alone. Nothing is copied and then taken out: each
 * part writes what it knows to be that process's, so a table or a column that none knows stays
 * empty.
 */
#pragma once

#include "common/history/excerpt.h"
#include "daemon/worker/decode/raw_input.h"
#include "daemon/worker/export/export.h"

struct excerpt {
	struct raw_input *input;
	struct history_excerpt *history;
	int pid;
	bool has_kernel;
	sqlite3 *bundle;
};

/* Fill @bundle, which has the empty tables of ID.raw. */
bool excerpt_write(const struct export *export, sqlite3 *bundle, GError **error);

/* @tid as the bundle has it: its own threads, idle and the unknown stay as they are. */
static inline int excerpt_tid(const struct excerpt *excerpt, int tid, int64_t from_ns,
			      int64_t until_ns)
{
	return tid <= 0 || history_excerpt_has_thread(excerpt->history,
						      history_find_thread(excerpt->input->history,
									  tid, from_ns, until_ns))
		       ? tid
		       : ANOTHER_TID;
}

bool excerpt_write_tables(const struct excerpt *excerpt, GError **error);
bool excerpt_write_samples(const struct excerpt *excerpt, GError **error);
bool excerpt_write_trace(const struct excerpt *excerpt, GError **error);
bool excerpt_write_operations(const struct excerpt *excerpt, GError **error);
