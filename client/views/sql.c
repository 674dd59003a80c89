#include <stdlib.h>
#include <string.h>

#include "client/support/json_rows.h"
#include "client/support/relations.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "common/session/calls_table.h"

#define READ_ONLY \
	"sessions are read-only; `backtrail export --format sqlite` makes a copy that is not"

static int authorize(UNUSED void *context, int action, const char *name,
		     UNUSED const char *argument, UNUSED const char *database,
		     UNUSED const char *view)
{
	static const char *const pragmas[] = { "table_info",	  "table_xinfo", "table_list",
					       "index_info",	  "index_list",	 "function_list",
					       "integrity_check", "quick_check", NULL };
	static const char *const if_only_read[] = { "user_version", "application_id", "page_count",
						    "page_size", NULL };
	g_autofree char *pragma = NULL;

	switch (action) {
	case SQLITE_PRAGMA:
		pragma = g_ascii_strdown(name, -1);
		return g_strv_contains(pragmas, pragma) ||
				       (!argument && g_strv_contains(if_only_read, pragma))
			       ? SQLITE_OK
			       : SQLITE_DENY;
	case SQLITE_SELECT:
	case SQLITE_READ:
	case SQLITE_FUNCTION:
	case SQLITE_RECURSIVE:
	case SQLITE_UPDATE: /* asked for when a virtual table is first used; refused later if real
			     */
		return SQLITE_OK;
	default:
		return SQLITE_DENY;
	}
}

static sqlite3_stmt *prepare_read_only(sqlite3 *db, const char *text, GError **error)
{
	g_autoptr(sqlite3_stmt) query = NULL;
	g_autoptr(sqlite3_stmt) second = NULL;
	int result;

	sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
	sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, 0, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	sqlite3_set_authorizer(db, authorize, NULL);
	result = sqlite3_prepare_v2(db, text, -1, &query, &text);
	if (result == SQLITE_AUTH || !sqlite3_stmt_readonly(query))
		set_error(error, 0, READ_ONLY);
	else if (result != SQLITE_OK)
		set_error(error, 0, "%s", sqlite3_errmsg(db));
	else if (!query)
		set_error(error, 0, "the query is empty");
	else if (sqlite3_prepare_v2(db, text, -1, &second, NULL) != SQLITE_OK || second)
		set_error(error, 0, "give one statement at a time");
	else
		return g_steal_pointer(&query);
	return NULL;
}

static void add_cell(struct table *table, sqlite3_stmt *query, int column)
{
	int type = sqlite3_column_type(query, column);
	g_autofree char *hex = NULL;
	const uint8_t *bytes;

	if (type == SQLITE_BLOB) {
		bytes = sqlite3_column_blob(query, column);
		hex = text_hex(bytes, (size_t)sqlite3_column_bytes(query, column));
	} else if (type == SQLITE_INTEGER && column_is_address(query, column)) {
		hex = g_strdup_printf("0x%" PRIx64, (uint64_t)sqlite3_column_int64(query, column));
	}
	table_text(table, hex ?: sql_text(query, column, "NULL"));
}

static void print_table(sqlite3_stmt *query, bool has_row)
{
	AUTO(table) struct table *table = table_new();
	int columns = sqlite3_column_count(query);

	for (int i = 0; i < columns; i++)
		table_column(table, sqlite3_column_name(query, i),
			     sqlite3_column_type(query, i) <= SQLITE_FLOAT ? ALIGN_RIGHT
									   : ALIGN_LEFT);
	for (; has_row; has_row = sql_next(query)) {
		table_row(table, STYLE_PLAIN);
		for (int i = 0; i < columns; i++)
			add_cell(table, query, i);
	}
}

static void print_json(sqlite3_stmt *query, bool has_row)
{
	AUTO(json_rows) struct json_rows *rows = json_rows_new(query, NULL);

	putchar('[');
	while (has_row) {
		json_rows_print(rows, stdout);
		has_row = sql_next(query);
		fputs(has_row ? ",\n" : "", stdout);
	}
	puts("]");
}

static bool run_query(const struct command *command, sqlite3 *db, const char *text, GError **error)
{
	g_autoptr(sqlite3_stmt) query = prepare_read_only(db, text, error);
	int result = query ? sqlite3_step(query) : SQLITE_ERROR;

	if (!query)
		return false;
	if (result == SQLITE_ROW || result == SQLITE_DONE) {
		terminal_begin(command);
		(command->json ? print_json : print_table)(query, result == SQLITE_ROW);
	}
	return sqlite3_reset(query) == SQLITE_OK || fail(error, "%s", sqlite3_errmsg(db));
}

static bool query_all(const struct command *command, const char *text, GError **error)
{
	g_autofree char *path = store_choose(command->store, false);
	AUTO(store) struct store *store = store_open(path, false, error);
	g_autoptr(GArray) ids = store ? store_list(store, error) : NULL;
	g_autoptr(sqlite3) db = ids ? relations_union(store, ids, text, error) : NULL;

	if (db)
		warn_if_no_store(command, store);
	return db && run_query(command, db, text, error);
}

static bool query_one(const struct command *command, const char *text, GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);

	return session && calls_table_add(session, error) &&
	       run_query(command, session->db, text, error) && session_check(session, error);
}

static char *read_input(GError **error)
{
	char *text = NULL;

	g_file_get_contents("/dev/stdin", &text, NULL, error);
	return text;
}

int verb_sql(struct command *command)
{
	g_autoptr(GError) error = NULL;
	g_autofree char *text = NULL;

	command->details =
		"SESSION may be 'all'. A QUERY of '-' is read from standard input.\n"
		"Relations: session, triggers, notes, streams, threads, switches, mappings, images,\n"
		"functions, gaps, calls, samples and counters.\n'PRAGMA table_info(calls)' lists the columns of one.\n";
	if (!command_parse(command, NULL, 2, 2))
		return EXIT_USAGE;
	text = strcmp(command->argv[2], "-") == 0 ? read_input(&error) : g_strdup(command->argv[2]);
	if (text && (g_ascii_strcasecmp(command->argv[1], "all") == 0 ? query_all : query_one)(
			    command, text, &error))
		return EXIT_SUCCESS;
	return session_failed(command, error);
}
