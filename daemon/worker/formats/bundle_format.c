#include "daemon/worker/formats/bundle_format.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/sql_migration.h"

#define MAX_COLUMNS 32
#define MAX_VALUE_SIZE (16 * MIB)

const struct sql_format bundle_format = {
	.name = "bundle",
	.id = BUNDLE_ID,
	.version = BUNDLE_VERSION,
};

struct bundle_table {
	const char *name;
	int columns, types[MAX_COLUMNS];
	GString *insert;
};

static void restrict_reader(sqlite3 *db)
{
	sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
	sqlite3_drop_modules(db, NULL);
	sqlite3_limit(db, SQLITE_LIMIT_LENGTH, MAX_VALUE_SIZE);
	sqlite3_exec(db, "PRAGMA cell_size_check = ON", NULL, NULL, NULL);
}

sqlite3 *bundle_open(const char *path, GError **error)
{
	g_autofree char *resolved = realpath(path, NULL); /* SQLite opens no symbolic link */
	g_autoptr(GError) cause = NULL;
	sqlite3 *db = sql_open(resolved ?: path, &bundle_format, &cause);

	if (db)
		restrict_reader(db);
	else if (cause->code)
		set_error(error, 0, "%s", cause->message);
	else
		set_error(error, 0, "it is not a bundle, or is damaged or cut short");
	return db;
}

/* The catalog's own `type` column could lie, so the parsed schema is asked. */
bool bundle_check_table(sqlite3 *db, const char *name, bool *ret_exists, GError **error)
{
	g_autofree char *list = g_strdup_printf("PRAGMA main.table_list(%s)", name);
	g_autofree char *info = g_strdup_printf("PRAGMA main.table_xinfo(%s)", name);
	g_autoptr(sqlite3_stmt) table = sql_query(db, error, list, "");
	g_autoptr(sqlite3_stmt) columns = NULL;

	if (!table)
		return false;
	*ret_exists = sql_next(table);
	if (!*ret_exists)
		return sql_done(table, error);
	if (strcmp(sql_text(table, 2, ""), "table") != 0)
		return fail(error, "its '%s' is not a plain table", name);
	columns = sql_query(db, error, info, "");
	while (columns && sql_next(columns))
		if (sql_int(columns, 6, 0))
			return fail(error, "its '%s' has a computed column", name);
	return columns && sql_done(columns, error);
}

static bool describe(sqlite3 *trusted, struct bundle_table *table, GError **error)
{
	g_autoptr(sqlite3_stmt) columns = sql_query(
		trusted, error, "SELECT type FROM pragma_table_info(?)", "s", table->name);

	while (columns && sql_next(columns)) {
		const char *type = sql_text(columns, 0, ""), *comma = table->columns ? ", " : "";

		g_assert(table->columns < MAX_COLUMNS);
		table->types[table->columns++] = strcmp(type, "TEXT") == 0   ? SQLITE_TEXT
						 : strcmp(type, "BLOB") == 0 ? SQLITE_BLOB
									     : SQLITE_INTEGER;
		g_string_append_printf(table->insert, "%s?", comma);
	}
	g_string_append_c(table->insert, ')');
	return columns && sql_done(columns, error);
}

static bool copy_row(const struct bundle_table *table, sqlite3_stmt *select, sqlite3_stmt *insert,
		     uint64_t *budget, GError **error)
{
	uint64_t size = (uint64_t)table->columns;

	for (int i = 0; i < table->columns; i++) {
		int type = sqlite3_column_type(select, i);

		if (type != SQLITE_NULL && type != table->types[i])
			return fail(error, "it is damaged: a value of %s.%s has the wrong type",
				    table->name, sqlite3_column_name(select, i));
		if (type == SQLITE_TEXT || type == SQLITE_BLOB)
			size += (uint64_t)sqlite3_column_bytes(select, i);
		sqlite3_bind_value(insert, i + 1, sqlite3_column_value(select, i));
	}
	if (size > *budget)
		return fail(error, "it is damaged: its rows are larger than the file");
	*budget -= size;
	return sql_insert(insert, error, "");
}

static bool copy_table(sqlite3 *from, sqlite3 *to, const char *name, uint64_t *budget,
		       GError **error)
{
	g_autofree char *columns = NULL, *select_text = NULL;
	g_autoptr(GString) insert_text = g_string_new(NULL);
	struct bundle_table table = { .name = name, .insert = insert_text };
	g_autoptr(sqlite3_stmt) select = NULL;
	g_autoptr(sqlite3_stmt) insert = NULL;
	bool exists;

	g_string_printf(insert_text, "INSERT INTO %s VALUES (", name);
	if (!bundle_check_table(from, name, &exists, error) || !describe(to, &table, error))
		return false;
	if (!exists)
		return true;
	columns = sql_select_as_current(from, to, name, NULL, error);
	select_text = columns ? g_strconcat(columns, " NOT INDEXED", NULL) : NULL;
	select = select_text ? sql_query(from, error, select_text, "") : NULL;
	insert = select ? sql_query(to, error, insert_text->str, "") : NULL;
	if (!insert)
		return false;
	while (sql_next(select))
		if (!copy_row(&table, select, insert, budget, error))
			return false;
	return sql_done(select, error);
}

bool bundle_copy_tables(sqlite3 *from, sqlite3 *to, uint64_t max_bytes, GError **error)
{
	g_autoptr(sqlite3_stmt) tables = sql_query(
		to, error,
		"SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'files'", "");

	while (tables && sql_next(tables))
		if (!copy_table(from, to, sql_text(tables, 0, ""), &max_bytes, error))
			return false;
	return tables && sql_done(tables, error);
}
