#include "client/views/nameless.h"

#include "common/cli/terminal.h"

#define MAX_NAMED_FILES 5

/* `own` has the functions in the stacks of the process ?1. Trace and SPE keep no list of a thread's
 * functions, so for a process that they saw it adds those of the files that it had mapped.
 */
#define WITH_OWN_FUNCTIONS                                                                                                 \
	"WITH RECURSIVE subject AS (SELECT id, pid, calls, operations FROM threads WHERE coalesce(pid = ?1, ?1 IS NULL))," \
	" mapped AS (SELECT DISTINCT path FROM mappings WHERE pid IN (SELECT pid FROM subject)),"                          \
	" used(id) AS (SELECT frame_id FROM sample_rows WHERE thread_id IN (SELECT id FROM subject)"                       \
	"  UNION SELECT frame_id FROM wait_rows WHERE thread_id IN (SELECT id FROM subject)"                               \
	"  UNION SELECT parent_id FROM frames JOIN used USING (id)),"                                                      \
	" own AS (SELECT name, symbol, image, image_id, kind, stripped, build_id, problem"                                 \
	"  FROM functions JOIN images ON images.id = image_id WHERE functions.id IN"                                       \
	"  (SELECT function_id FROM frames JOIN used USING (id) UNION ALL"                                                 \
	"   SELECT function_id FROM stack_rows WHERE thread_id IN (SELECT id FROM subject))"                               \
	"  OR functions.id IN (SELECT function_id FROM operation_sites)"                                                   \
	"   AND (?1 IS NULL OR image IN mapped AND (SELECT max(operations) FROM subject))"                                 \
	"  OR self_instructions AND (?1 IS NULL OR image IN mapped AND (SELECT max(calls) FROM subject)))"

#define MAPS(pattern) "EXISTS (SELECT 1 FROM mapped WHERE path GLOB '" pattern "')"
#define RAN(condition) "EXISTS (SELECT 1 FROM own WHERE " condition ")"
#define GENERATED_WITHOUT_NAME RAN("kind = 'jit' AND symbol IS NULL")
#define GENERATED_WITH_NAME RAN("kind = 'jit' AND symbol NOT NULL")

/* Some of what a JVM generates is in no map, and a map that was written early lacks later code. */
static const struct {
	const char *name, *lacks_names, *remedy;
} runtimes[] = {
	{ "Python", RAN("symbol = '_PyEval_EvalFrameDefault'") " AND NOT " RAN("name GLOB 'py::*'"),
	  "start Python 3.12 or later with `-X perf`, or with PYTHONPERFSUPPORT=1" },
	{ "JavaScript",
	  "(" MAPS("*/node") " OR " MAPS("*/nodejs") " OR " MAPS(
		  "*/libnode.so*") ") AND (" GENERATED_WITHOUT_NAME
				   " OR " RAN(
					   "symbol GLOB 'Builtins_*'") ") AND NOT " GENERATED_WITH_NAME,
	  "start Node with `--perf-basic-prof --interpreted-frames-native-stack`" },
	{ "Java", MAPS("*/libjvm.so") " AND " GENERATED_WITHOUT_NAME,
	  "start the JVM with `-XX:+PreserveFramePointer`, and run `jcmd PID Compiler.perfmap` once it has warmed up" },
};

static sqlite3_stmt *query_runtimes(struct session *session, int pid)
{
	g_autoptr(GString) sql = g_string_new(WITH_OWN_FUNCTIONS " SELECT ");

	for (size_t i = 0; i < G_N_ELEMENTS(runtimes); i++)
		g_string_append_printf(sql, "%s%s", i ? ", " : "", runtimes[i].lacks_names);
	return session_query(session, sql->str, "n", pid);
}

static unsigned show_runtimes(struct session *session, int pid, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = query_runtimes(session, pid);
	const bool has_row = session_next(session, query);
	unsigned lines = 0;

	for (int i = 0; has_row && i < (int)G_N_ELEMENTS(runtimes); i++) {
		json_object *row;

		if (!sql_int(query, i, 0))
			continue;
		lines++;
		if (!rows) {
			say(STYLE_PLAIN,
			    "%s functions have no names: %s. Names are read only from a process that outlives the snapshot.\n",
			    runtimes[i].name, runtimes[i].remedy);
			continue;
		}
		row = json_append_object(rows);
		json_set_text(row, "language", runtimes[i].name);
		json_set_text(row, "remedy", runtimes[i].remedy);
	}
	return lines;
}

static char *remedy_for_files(const struct session *session, bool has_build_id)
{
	const struct session_name name = session_argument(session->store, session->id);

	if (!has_build_id)
		return g_strdup_printf(
			"put the debug file of that build at DIR/usr/lib/debug/PATH and run `backtrail decode %s --symfs DIR`",
			name.text);
	return g_strdup_printf(
		"install their debug symbols (Debian's -dbgsym or -dbg packages) or set DEBUGINFOD_URLS, and run `backtrail decode %s`%s",
		name.text,
		session->origin ? "" : "; symbols.debuginfod fetches them for later sessions");
}

static unsigned show_files(struct session *session, int pid, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		WITH_OWN_FUNCTIONS
		" SELECT image, build_id, count(*) FROM own WHERE stripped AND symbol IS NULL"
		" AND kind = 'file' AND problem IS NULL GROUP BY image_id ORDER BY 3 DESC, 1",
		"n", pid);
	g_autoptr(GString) paths = g_string_new(NULL);
	g_autofree char *remedy = NULL;
	bool any_build_id = false;
	unsigned count = 0;

	for (; session_next(session, query); count++) {
		const char *path = sql_text(query, 0, "?"), *build_id = sql_text(query, 1, NULL);
		json_object *row = rows ? json_append_object(rows) : NULL;
		g_autofree char *own_remedy = row ? remedy_for_files(session, build_id) : NULL;

		any_build_id |= build_id != NULL;
		if (count < MAX_NAMED_FILES)
			g_string_append_printf(paths, "%s%s", count ? ", " : "", path);
		if (!row)
			continue;
		json_set_text(row, "path", path);
		json_set_text(row, "build_id", build_id);
		json_set_int(row, "functions", sql_int64(query, 2, 0));
		json_set_text(row, "remedy", own_remedy);
	}
	if (rows || !count)
		return 0;
	if (count > MAX_NAMED_FILES)
		g_string_append_printf(paths, " and %u more", count - MAX_NAMED_FILES);
	remedy = remedy_for_files(session, any_build_id);
	say(STYLE_PLAIN, "Some functions have no names in %s: %s.\n", paths->str, remedy);
	return 1;
}

unsigned show_nameless(struct session *session, int pid, json_object *rows)
{
	const unsigned lines = show_runtimes(session, pid, rows);

	return lines + show_files(session, pid, rows);
}
