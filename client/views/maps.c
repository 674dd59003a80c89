#include <stdlib.h>

#include "client/support/verbs.h"
#include "client/support/view.h"
#include "common/session/thread_rank.h"

enum maps_column { PID, START, END, OFFSET, PATH, BUILD_ID, FROM_NS, UNTIL_NS };

static json_object *mapping_row(sqlite3_stmt *query)
{
	json_object *row = json_object_new_object();

	json_set_id(row, "pid", sql_int(query, PID, -1));
	json_set_address(row, "start_address", (uint64_t)sql_int64(query, START, 0));
	json_set_address(row, "end_address", (uint64_t)sql_int64(query, END, 0));
	json_set_count(row, "file_offset", (uint64_t)sql_int64(query, OFFSET, 0));
	json_set_text(row, "path", sql_text(query, PATH, NULL));
	json_set_text(row, "build_id", sql_text(query, BUILD_ID, NULL));
	json_set_time(row, "from_ns", sql_int64(query, FROM_NS, NO_TIME));
	json_set_time(row, "until_ns", sql_int64(query, UNTIL_NS, NO_TIME));
	return row;
}

static void add_row(struct table *table, sqlite3_stmt *query)
{
	table_row(table, sql_int(query, PID, -1) < 0 ? STYLE_KERNEL : STYLE_PLAIN);
	table_id(table, sql_int(query, PID, -1));
	for (int column = START; column <= OFFSET; column++)
		table_cell(table, "0x%" PRIx64, (uint64_t)sql_int64(query, column, 0));
	table_text(table, format_time(sql_int64(query, FROM_NS, NO_TIME)).text);
	table_text(table, format_time(sql_int64(query, UNTIL_NS, NO_TIME)).text);
	table_cell(table, "%.12s", sql_text(query, BUILD_ID, "-"));
	table_text(table, sql_text(query, PATH, NULL));
}

/* A process that is named by its pid need not have run. NULL stands for those, or for all. */
static GHashTable *choose_processes(struct view *view)
{
	const struct filter *filter = view->filter;
	bool by_thread = filter->tids || filter->comms || filter->cpus || filter->function;
	GHashTable *pids;

	filter_span_sources(view->filter);
	if (!by_thread &&
	    (filter->pids || filter->all_threads || !triggering_thread(view->session)))
		return NULL;
	view->threads =
		filter_threads(view->filter, view->session, FILTER_TRIGGER_OR_ALL, &view->error);
	pids = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; view->threads && i < view->threads->len; i++)
		g_hash_table_add(pids, GINT_TO_POINTER(view_thread(view, i)->pid));
	return pids;
}

static void print_mappings(struct view *view, GHashTable *pids, int64_t since_ns, int64_t until_ns)
{
	AUTO(table)
	struct table *table =
		table_with_columns(">PID|>START|>END|>OFFSET|>FROM|>UNTIL|BUILD ID|PATH");
	g_autoptr(sqlite3_stmt) query = session_query(
		view->session,
		"SELECT pid, start_address, end_address, file_offset, path, build_id, from_ns, until_ns"
		" FROM mappings WHERE (until_ns IS NULL OR until_ns > ?) AND (from_ns IS NULL OR from_ns <= ?)"
		" ORDER BY coalesce(pid, -1) < 0, pid, start_address < 0, start_address, from_ns",
		"ll", since_ns, until_ns);
	bool any = false;

	while (session_next(view->session, query)) {
		int pid = sql_int(query, PID, -1);

		if (pids ? !g_hash_table_contains(pids, GINT_TO_POINTER(pid))
			 : !filter_takes_pid(view->filter, pid))
			continue;
		if (!any)
			terminal_begin(view->command);
		any = true;
		if (view->command->json)
			json_stream_add(&view->rows, mapping_row(query));
		else
			add_row(table, query);
	}
	if (view->command->json)
		json_stream_end(&view->rows);
	else if (!any)
		log_warning("no code is known to have been mapped there then");
}

static void warn_of_doubts(struct session *session, int64_t ns)
{
	g_autoptr(sqlite3_stmt) query =
		session_query(session,
			      "SELECT reason, until_ns FROM mapping_doubts"
			      " WHERE ?1 < until_ns AND (from_ns IS NULL OR ?1 >= from_ns)",
			      "l", ns);

	while (session_next(session, query))
		log_warning("other code may have been mapped then (%s until %s)",
			    sql_text(query, 0, "?"), format_time(sql_int64(query, 1, 0)).text);
}

int verb_maps(struct command *command)
{
	g_autofree char *at = NULL;
	const GOptionEntry options[] = {
		{ "at", 0, 0, G_OPTION_ARG_FILENAME, &at, "Only what was mapped at this time",
		  "TIME" },
		{ 0 },
	};
	AUTO_VIEW struct view view = { 0 };
	g_autoptr(GHashTable) pids = NULL;
	int64_t ns = 0;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (at && !parse_time(at, &ns, &view.error))
		return command_misused(command, "--at: %s", view.error->message);
	view.session = session_open(command->store, command->argv[1], &view.error);
	if (!view.session)
		return view_end(&view);
	pids = choose_processes(&view);
	if (!view.error && at)
		warn_of_doubts(view.session, ns);
	if (!view.error)
		print_mappings(&view, pids, at ? ns : view.filter->since_ns,
			       at ? ns : view.filter->until_ns);
	return view_end(&view);
}
