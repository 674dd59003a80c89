/* The relations that docs/sql.md describes, and copying their rows to a database of plain tables.
 */
#pragma once

#include "common/session/session.h"

/* Ends with NULL. */
extern const char *const relation_names[];

/* Make a table @name in @db with the columns of @rows, after one called session_id if asked. */
bool relation_create(sqlite3 *db, const char *name, sqlite3_stmt *rows, bool with_session_id,
		     GError **error);
/* Append @rows, a query on @session, to that table. Failures to read go to the session. */
bool relation_copy(sqlite3 *db, const char *name, struct session *session, sqlite3_stmt *rows,
		   bool with_session_id, GError **error);

/* A database in which each relation that @query mentions is the union over the sessions @ids. Those
 * that prove damaged are reported and removed from @ids. Both @store and @ids must outlast it.
 */
sqlite3 *relations_union(const struct store *store, GArray *ids, const char *query, GError **error);
