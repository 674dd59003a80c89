/* The union's small relations are copied to a temporary database, so that SQLite can index them for
 * any join. Only `calls` is read in place.
 */
#include "client/support/relations.h"

#include <errno.h>
#include <string.h>

#include "common/session/calls_table.h"
#include "common/session/operations.h"

const char *const relation_names[] = { "session",   "triggers",	     "notes",	   "streams",
				       "threads",   "switches",	     "mappings",   "images",
				       "functions", "gaps",	     "samples",	   "counters",
				       "sources",   "thread_stacks", "stacks",	   "waits",
				       "aliases",   "data_mappings", "operations", "calls",
				       NULL };

bool relation_create(sqlite3 *db, const char *name, sqlite3_stmt *rows, bool with_session_id,
		     GError **error)
{
	g_autoptr(GString) sql = g_string_new(NULL);

	g_string_printf(sql, "CREATE TABLE %s(%s", name,
			with_session_id ? "session_id INTEGER, " : "");
	for (int i = 0; i < sqlite3_column_count(rows); i++) {
		const char *column = sqlite3_column_name(rows, i);
		bool is_text =
			g_strcmp0(sqlite3_column_decltype(rows, i), "TEXT") == 0 ||
			strcmp(column, "stack") == 0; /* computed, so it has no declared type */
		char *definition = sqlite3_mprintf(
			"%s\"%w\" %s%s", i ? ", " : "", column, is_text ? "TEXT" : "INTEGER",
			!with_session_id && strcmp(column, "id") == 0 ? " PRIMARY KEY" : "");

		g_string_append(sql, definition);
		sqlite3_free(definition);
	}
	return sql_script(db, g_string_append_c(sql, ')')->str, error);
}

/* A thread's name may be cut within a character, and other programs refuse such text. */
static void bind_as_utf8(sqlite3_stmt *insert, int index, sqlite3_value *value)
{
	const char *text = sqlite3_value_type(value) == SQLITE_TEXT
				   ? (const char *)sqlite3_value_text(value)
				   : NULL;

	if (text && !g_utf8_validate(text, -1, NULL))
		sqlite3_bind_text(insert, index, g_utf8_make_valid(text, -1), -1, g_free);
	else
		sqlite3_bind_value(insert, index, value);
}

bool relation_copy(sqlite3 *db, const char *name, struct session *session, sqlite3_stmt *rows,
		   bool with_session_id, GError **error)
{
	g_autoptr(GString) sql = g_string_new(NULL);
	g_autoptr(sqlite3_stmt) insert = NULL;
	int columns = sqlite3_column_count(rows);

	if (!rows)
		return true;
	g_string_printf(sql, "INSERT INTO %s VALUES(", name);
	if (with_session_id)
		g_string_append_printf(sql, "%" PRId64 ", ", session->id);
	for (int i = 0; i < columns; i++)
		g_string_append(sql, i + 1 < columns ? "?, " : "?)");
	if (!(insert = sql_query(db, error, sql->str, "")))
		return false;
	while (session_next(session, rows)) {
		for (int i = 0; i < columns; i++)
			if (with_session_id) /* the union's names must equal those of its calls */
				sqlite3_bind_value(insert, i + 1, sqlite3_column_value(rows, i));
			else
				bind_as_utf8(insert, i + 1, sqlite3_column_value(rows, i));
		if (!sql_insert(insert, error, ""))
			return false;
	}
	return true;
}

static sqlite3 *open_temporary(GError **error)
{
	g_autoptr(sqlite3) db = NULL;

	if (sqlite3_open("", &db) != SQLITE_OK) {
		set_error(error, 0, "cannot make a temporary database: %s", sqlite3_errmsg(db));
		return NULL;
	}
	return g_steal_pointer(&db);
}

/* Creates every stored relation, empty, and lists those that @query may need. */
static bool create_all(sqlite3 *db, const char *query, GPtrArray *needed, GError **error)
{
	g_autoptr(sqlite3) model = open_temporary(error);

	if (!model || !sql_script(model, session_format.schema, error) ||
	    !operations_table_add(model, NULL, error))
		return false;
	for (const char *const *name = relation_names; strcmp(*name, "calls") != 0; name++) {
		g_autofree char *sql = g_strconcat("SELECT * FROM ", *name, NULL);
		g_autoptr(sqlite3_stmt) rows = sql_query(model, error, sql, "");

		if (!rows || !relation_create(db, *name, rows, true, error))
			return false;
		if (strcasestr(query, *name))
			g_ptr_array_add(needed, (char *)*name);
	}
	return true;
}

static bool copy_session(sqlite3 *db, struct session *session, const GPtrArray *needed,
			 GError **error)
{
	if (!sql_script(db, "SAVEPOINT one", error))
		return false;
	for (unsigned i = 0; i < needed->len; i++) {
		g_autofree char *sql = g_strconcat("SELECT * FROM ", needed->pdata[i], NULL);
		g_autoptr(sqlite3_stmt) rows = session_query(session, sql, "");

		if (!relation_copy(db, needed->pdata[i], session, rows, true, error))
			return false;
	}
	return sql_script(db, session->error ? "ROLLBACK TO one; RELEASE one" : "RELEASE one",
			  error);
}

static bool copy_sessions(sqlite3 *db, const struct store *store, GArray *ids,
			  const GPtrArray *needed, GError **error)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < ids->len; i++) {
		int64_t id = g_array_index(ids, int64_t, i);
		g_autoptr(GError) problem = NULL;
		AUTO(session) struct session *session = session_open_id(store, id, &problem);

		if (session && !copy_session(db, session, needed, error))
			return false;
		if (session && session_check(session, &problem))
			g_array_index(ids, int64_t, kept++) = id;
		else if (problem->code != ENOENT)
			log_warning("left out: %s", problem->message);
	}
	g_array_set_size(ids, kept);
	return true;
}

sqlite3 *relations_union(const struct store *store, GArray *ids, const char *query, GError **error)
{
	g_autoptr(GPtrArray) needed = g_ptr_array_new();
	g_autoptr(sqlite3) db = open_temporary(error);

	if (!db || !sql_script(db, "BEGIN", error) || !create_all(db, query, needed, error) ||
	    !copy_sessions(db, store, ids, needed, error) ||
	    !sql_script(db,
			"CREATE INDEX functions_by_id ON functions(session_id, id);"
			"CREATE INDEX threads_by_id ON threads(session_id, id); COMMIT",
			error) ||
	    !calls_table_add_union(db, store, ids, error))
		return NULL;
	return g_steal_pointer(&db);
}
