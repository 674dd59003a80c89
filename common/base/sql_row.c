#include "common/base/sql_row.h"

static sqlite3_stmt *prepare_insert(const struct sql_table *table, const struct sql_value *values,
				    GError **error)
{
	g_autoptr(GString) sql = g_string_new(NULL), marks = g_string_new(NULL);

	g_string_printf(sql, "INSERT INTO %s(", table->name);
	for (const struct sql_value *value = values; value->column; value++) {
		g_string_append_printf(sql, "%s%s", marks->len ? ", " : "", value->column);
		g_string_append(marks, marks->len ? ", ?" : "?");
	}
	g_string_append_printf(sql, ") VALUES (%s)", marks->str);
	return sql_query(table->db, error, sql->str, "");
}

static int bind_value(sqlite3_stmt *insert, int index, const struct sql_value *value)
{
	switch (value->type) {
	case SQLITE_INTEGER:
		return sqlite3_bind_int64(insert, index, value->number);
	case SQLITE_TEXT:
		return sqlite3_bind_text(insert, index, value->bytes, -1, SQLITE_STATIC);
	case SQLITE_BLOB:
		return sqlite3_bind_blob64(insert, index, value->bytes, value->size, SQLITE_STATIC);
	default:
		return sqlite3_bind_null(insert, index);
	}
}

bool sql_table_add_values(struct sql_table *table, GError **error, const struct sql_value *values)
{
	if (!table->insert && !(table->insert = prepare_insert(table, values, error)))
		return false;
	for (int i = 0; values[i].column; i++)
		if (bind_value(table->insert, i + 1, &values[i]) != SQLITE_OK)
			return fail(error, "cannot store %s.%s: %s", table->name, values[i].column,
				    sqlite3_errmsg(table->db));
	return sql_insert(table->insert, error, "");
}

bool sql_add_values(sqlite3 *db, const char *table, GError **error, const struct sql_value *values)
{
	AUTO_TABLE struct sql_table one = { .db = db, .name = table };

	return sql_table_add_values(&one, error, values);
}

void sql_table_clear(struct sql_table *table)
{
	sqlite3_finalize(g_steal_pointer(&table->insert));
}
