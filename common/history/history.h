/* A history as it was loaded from ID.raw. Its users see only lookup.h. */
#pragma once

#include "common/history/state.h"

struct loaded_image {
	struct image_handle handle;
	int64_t id;
	char *path, *build_id;
	int64_t written_ns, successor; /* from CHANGE_WRITE; TIME_MAX if there is none */
	bool is_presumed;
};

struct history {
	struct state *state;
	GHashTable *images; /* by id */
	GPtrArray *lives;   /* all of them, by tid and then by birth */
	GArray *losses;	    /* in order, and apart from each other */
	GArray *presumed_copies;
	int64_t last_image; /* the highest id */
	GStringChunk *names;
	int64_t start_ns; /* of the log; TIME_MIN if it holds everything */
};

static inline const struct loaded_image *mapping_image(const struct mapping *mapping)
{
	return (const struct loaded_image *)mapping->image;
}

/* The log in ID.raw, in the order in which it takes effect. A change's text lasts as its row does.
 */
sqlite3_stmt *changes_query(sqlite3 *raw, GError **error);
struct change change_of_row(sqlite3_stmt *row);
