/* A session as one row of fleet/schema.sql. A later decoding replaces the row whole. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* NULL if the session cannot be read; the error's code is ENOENT if it was deleted. */
json_object *summary_make(const struct store *store, int64_t id, uint64_t version, GError **error);

/* For its parts, which add their columns to @row. Failures go to the session. */
void summary_add_stack(json_object *row, struct session *session);
void summary_add_functions(json_object *row, struct session *session);

/* Untrusted @text as the views print it, so that it is as safe in the database's clients. What is
 * very long ends in a hash of the whole. NULL is empty.
 */
json_object *summary_text(const char *text);
