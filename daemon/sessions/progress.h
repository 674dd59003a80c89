/* How far the sessions have come that this daemon has worked on lately. */
#pragma once

#include "common/store/store.h"

struct session_progress {
	enum session_state state; /* ABSENT if it could not be saved, or is not known */
	char *message;		  /* why it failed, or a warning; may be NULL */
};

struct progress_table {
	void (*changed)(void *context, int64_t id);
	void *context;
	GHashTable *by_id;
	GQueue finished; /* the ids in it that will not change, oldest first */
	char *last_error;
};

void progress_init(struct progress_table *table, void (*changed)(void *context, int64_t id),
		   void *context);
void progress_clear(struct progress_table *table);

void progress_set(struct progress_table *table, int64_t id, enum session_state state,
		  const char *message);
/* Log @error too. @state is ABSENT if the session could not be saved, and FAILED if not decoded. */
void progress_fail(struct progress_table *table, int64_t id, const char *rule,
		   enum session_state state, const GError *error);
/* NULL if it is not known. */
const struct session_progress *progress_get(const struct progress_table *table, int64_t id);
