/* SQLite with GError, and with the settings that every file of the store shares. */
#pragma once

#include <sqlite3.h>

#include "common/base/util.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close_v2)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

/* A kind of file. Its id and version are SQLite's application_id and user_version. */
struct sql_format {
	const char *name;
	int32_t id, version;
	const char *schema;
	const char *migration; /* SQL for older files, or NULL: see sql_migration.h */
};

/* Make a new file with @format's schema and begin the one transaction that fills it. There is no
 * journal: the file has a temporary name until sql_finish() has returned.
 */
sqlite3 *sql_create(const char *path, const struct sql_format *format, GError **error);
/* Commit, close and fsync. Closes @db on failure too. */
bool sql_finish(sqlite3 *db, GError **error);

/* Open a published file, read-only and immutable. Refuses another format, or a newer version;
 * an older one reads as the current one, if @format has a schema. Relative paths stay relative, so
 * that the directories above need not be searchable.
 */
sqlite3 *sql_open(const char *path, const struct sql_format *format, GError **error);

/* Each letter of @types takes the next argument:
 *
 *   i  int              n  int; negative is NULL      l  int64_t or uint64_t
 *   t  int64_t time; NO_TIME, TIME_MIN and TIME_MAX are NULL
 *   s  string or NULL   b  pointer, then size_t       d  double
 *
 * Strings and blobs are copied by sql_query() only. sql_row.h has inserts by name.
 */
sqlite3_stmt *sql_query(sqlite3 *db, GError **error, const char *sql, const char *types, ...);
bool sql_run(sqlite3 *db, GError **error, const char *sql, const char *types, ...);
/* Bind, step and reset a prepared statement that returns no rows. */
bool sql_insert(sqlite3_stmt *statement, GError **error, const char *types, ...);
/* Several statements, without parameters. */
bool sql_script(sqlite3 *db, const char *sql, GError **error);

/* while (sql_next(statement)) ...; return sql_done(statement, error); */
bool sql_next(sqlite3_stmt *statement);
/* Reset @statement, and fail if a step did. */
bool sql_done(sqlite3_stmt *statement, GError **error);

/* Columns, with a stand-in for NULL. */
int64_t sql_int64(sqlite3_stmt *statement, int column, int64_t if_null);
int sql_int(sqlite3_stmt *statement, int column, int if_null);
const char *sql_text(sqlite3_stmt *statement, int column, const char *if_null);
