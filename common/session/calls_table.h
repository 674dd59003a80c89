/* The relation `calls`: a virtual table over the chunks. It serves constraints on id, parent_id,
 * thread_id, tid, function_id, function, start_ns, duration_ns, instructions and session_id.
 */
#pragma once

#include "common/session/session.h"

/* In the session's own connection. */
bool calls_table_add(struct session *session, GError **error);

/* In @db, over the sessions @ids (int64_t, ascending), with a first column session_id. @store and
 * @ids must outlast @db.
 */
bool calls_table_add_union(sqlite3 *db, const struct store *store, const GArray *ids,
			   GError **error);
