/* Where the parts of a slice are written. */
#pragma once

#include <errno.h>

#include "common/history/writer.h"
#include "common/store/raw.h"
#include "common/store/store.h"

struct slice_output {
	const struct stage *stage;
	sqlite3 *raw;
	struct history_writer *writer;
};

/* Writing @what failed with *@cause. For want of room, that costs the session only a note. */
static inline bool output_did_not_fit(const struct slice_output *output, const char *what,
				      GError **cause, GError **error)
{
	g_autofree char *note = g_strdup_printf("%s was not kept: %s.", what, (*cause)->message);

	if ((*cause)->code == EDQUOT)
		return raw_add_note(output->raw, note, error);
	g_propagate_error(error, g_steal_pointer(cause));
	return false;
}
