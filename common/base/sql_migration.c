#include "common/base/sql_migration.h"

#include <string.h>

static bool has_column(sqlite3 *db, const char *table, const char *column)
{
	return sqlite3_table_column_metadata(db, "main", table, column, NULL, NULL, NULL, NULL,
					     NULL) == SQLITE_OK;
}

char *sql_select_as_current(sqlite3 *old, sqlite3 *current, const char *table, int *ret_lacking,
			    GError **error)
{
	g_autoptr(sqlite3_stmt) columns =
		sql_query(current, error, "SELECT name FROM pragma_table_info(?)", "s", table);
	g_autoptr(GString) list = g_string_new(NULL);
	int lacking = 0;

	while (columns && sql_next(columns)) {
		const char *column = sql_text(columns, 0, "");
		const bool is_there = has_column(old, table, column);

		lacking += !is_there;
		g_string_append_printf(list, "%s%s`%s`", list->len ? ", " : "",
				       is_there ? "" : "NULL AS ", column);
	}
	if (!columns || !sql_done(columns, error))
		return NULL;
	if (ret_lacking)
		*ret_lacking = lacking;
	return g_strdup_printf("SELECT %s FROM main.%s", list->str, table);
}

static bool add_columns(sqlite3 *db, sqlite3 *current, const char *table, GError **error)
{
	int lacking;
	g_autofree char *select = sql_select_as_current(db, current, table, &lacking, error);
	g_autofree char *view =
		select ? g_strdup_printf("CREATE TEMP VIEW %s AS %s", table, select) : NULL;

	return view && (!lacking || sql_script(db, view, error));
}

/* Views are all made anew, since the file's own cannot see the temporary schema. */
static bool add_relation(sqlite3 *db, sqlite3 *current, sqlite3_stmt *row, GError **error)
{
	const char *name = sql_text(row, 0, "");
	g_autofree char *create =
		g_strconcat("CREATE TEMP ", sql_text(row, 1, "") + strlen("CREATE "), NULL);

	return has_column(db, name, NULL) ? add_columns(db, current, name, error)
					  : sql_script(db, create, error);
}

bool sql_migrate(sqlite3 *db, const struct sql_format *format, GError **error)
{
	g_autoptr(sqlite3) current = NULL;
	g_autoptr(sqlite3_stmt) relations = NULL;

	if (sqlite3_open(":memory:", &current) != SQLITE_OK)
		out_of_memory();
	if (!sql_script(current, format->schema, error) ||
	    !sql_script(db, "SELECT count(*) FROM sqlite_schema; PRAGMA temp_store = MEMORY",
			error))
		return false;
	relations = sql_query(current, error,
			      "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'view')",
			      "");
	while (relations && sql_next(relations))
		if (!add_relation(db, current, relations, error))
			return false;
	return relations && sql_done(relations, error) &&
	       (!format->migration || sql_script(db, format->migration, error));
}
