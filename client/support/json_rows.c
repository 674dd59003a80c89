#include "client/support/json_rows.h"

#include "common/base/json.h"

struct json_rows {
	sqlite3_stmt *query;
	char *opening;
	GPtrArray *keys; /* each with its punctuation */
	bool *is_address;
};

bool column_is_address(sqlite3_stmt *query, int column)
{
	return g_str_has_suffix(sqlite3_column_origin_name(query, column) ?: "", "address");
}

/* A name that comes again is numbered, as SQLite does in a subquery, so that no value is lost. */
static char *unique_key(GHashTable *used, const char *name)
{
	char *key = g_strdup(name);

	for (int repeat = 1; g_hash_table_contains(used, key); repeat++) {
		g_free(key);
		key = g_strdup_printf("%s:%d", name, repeat);
	}
	g_hash_table_add(used, key);
	return key;
}

struct json_rows *json_rows_new(sqlite3_stmt *query, const char *relation)
{
	g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct json_rows *rows = g_new0(struct json_rows, 1);
	int columns = sqlite3_column_count(query);

	rows->query = query;
	rows->opening =
		relation ? g_strdup_printf("{\"relation\":\"%s\",", relation) : g_strdup("{");
	rows->keys = g_ptr_array_new_with_free_func(g_free);
	rows->is_address = g_new(bool, (size_t)columns);
	for (int i = 0; i < columns; i++) {
		g_autoptr(json_object) key =
			json_text(unique_key(used, sqlite3_column_name(query, i)));

		g_ptr_array_add(rows->keys, g_strconcat(i ? "," : "", json_line(key), ":", NULL));
		rows->is_address[i] = column_is_address(query, i);
	}
	return rows;
}

void json_rows_free(struct json_rows *rows)
{
	if (!rows)
		return;
	g_ptr_array_unref(rows->keys);
	g_free(rows->opening);
	g_free(rows->is_address);
	g_free(rows);
}

static json_object *column_value(sqlite3_stmt *query, int column)
{
	g_autofree char *hex = NULL;
	const uint8_t *bytes;

	switch (sqlite3_column_type(query, column)) {
	case SQLITE_INTEGER:
		return json_address((uint64_t)sqlite3_column_int64(query, column));
	case SQLITE_FLOAT:
		return json_real(sqlite3_column_double(query, column));
	case SQLITE_BLOB:
		bytes = sqlite3_column_blob(query, column);
		hex = text_hex(bytes, (size_t)sqlite3_column_bytes(query, column));
		return json_text(hex);
	default:
		return json_text(sql_text(query, column, NULL));
	}
}

void json_rows_print(const struct json_rows *rows, FILE *out)
{
	fputs(rows->opening, out);
	for (int i = 0; i < (int)rows->keys->len; i++) {
		g_autoptr(json_object) value = NULL;

		fputs(rows->keys->pdata[i], out);
		if (sqlite3_column_type(rows->query, i) == SQLITE_INTEGER && !rows->is_address[i]) {
			fputs(sql_text(rows->query, i, "null"), out);
		} else {
			value = column_value(rows->query, i);
			fputs(json_line(value), out);
		}
	}
	fputc('}', out);
}
