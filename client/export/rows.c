/* The exports that are the relations themselves: ndjson and sqlite. */
#include <string.h>

#include "client/export/export.h"
#include "client/support/json_rows.h"
#include "client/support/relations.h"
#include "common/session/calls_table.h"

static void takes_cpu(sqlite3_context *context, UNUSED int argc, sqlite3_value **argv)
{
	int cpu = sqlite3_value_type(argv[0]) == SQLITE_NULL ? -1 : sqlite3_value_int(argv[0]);

	sqlite3_result_int(context, filter_takes_cpu(sqlite3_user_data(context), cpu));
}

static void add_threads(GString *sql, const struct export_job *job, const char *column)
{
	if (job->threads->len == session_threads(job->session)->len)
		return;
	g_string_append_printf(sql, " AND coalesce(%s IN (0", column);
	for (unsigned i = 0; i < job->threads->len; i++)
		g_string_append_printf(sql, ", %" PRId64,
				       ((struct session_thread *)job->threads->pdata[i])->id);
	g_string_append(sql, "), 1)");
}

static void add_window(GString *sql, const struct filter *filter, const char *from,
		       const char *until)
{
	if (filter_has_window(filter))
		g_string_append_printf(sql, " AND %s <= %" PRId64 " AND %s >= %" PRId64, from,
				       filter->until_ns, until, filter->since_ns);
}

static void add_functions(GString *sql, const GArray *functions)
{
	if (!functions)
		return;
	g_string_append(sql, " AND +function_id IN (0");
	for (unsigned i = 0; i < functions->len; i++)
		g_string_append_printf(sql, ", %u", g_array_index(functions, uint32_t, i));
	g_string_append_c(sql, ')');
}

/* Filters narrow the relations that grow with the trace. The others stay whole. */
static sqlite3_stmt *select_rows(const struct export_job *job, const char *relation)
{
	g_autoptr(GString) sql = g_string_new(NULL);
	bool is_calls = strcmp(relation, "calls") == 0;
	bool is_samples = strcmp(relation, "samples") == 0 || strcmp(relation, "operations") == 0;
	bool is_counters = strcmp(relation, "counters") == 0;

	g_string_printf(sql, "SELECT * FROM %s WHERE 1", relation);
	if (is_calls) {
		add_threads(sql, job, "thread_id");
		add_window(sql, job->filter, "start_ns", "start_ns + duration_ns");
		add_functions(sql, job->filter->functions);
	} else if (is_samples) {
		add_threads(sql, job, "thread_id");
		add_window(sql, job->filter, "at_ns", "at_ns");
		add_functions(sql, job->filter->functions);
	} else if (strcmp(relation, "waits") == 0) {
		add_threads(sql, job, "thread_id");
		add_window(sql, job->filter, "from_ns", "coalesce(until_ns, 0)");
	} else if (is_counters) {
		add_window(sql, job->filter, "from_ns", "until_ns");
	} else if (strcmp(relation, "threads") == 0) {
		add_threads(sql, job, "id");
	} else if (strcmp(relation, "gaps") == 0 || g_str_has_suffix(relation, "stacks")) {
		add_threads(sql, job, "thread_id");
	} else if (strcmp(relation, "switches") == 0) {
		add_window(sql, job->filter, "at_ns", "at_ns");
	}
	if (job->filter->cpus &&
	    (is_calls || is_samples || is_counters || strcmp(relation, "switches") == 0))
		g_string_append(sql, " AND takes_cpu(cpu)");
	return session_query(job->session, sql->str, "");
}

static bool has_rows(const struct export_job *job, const char *relation)
{
	g_autoptr(sqlite3_stmt) rows = select_rows(job, relation);

	return session_next(job->session, rows);
}

static bool prepare(struct export_job *job, GError **error)
{
	sqlite3_create_function(job->session->db, "takes_cpu", 1, SQLITE_UTF8, (void *)job->filter,
				takes_cpu, NULL, NULL);
	if (!calls_table_add(job->session, error))
		return false;
	if (job->relation || !job->threads->len)
		job->items = has_rows(job, job->relation ?: "functions");
	else
		job->items = has_rows(job, "calls") || has_rows(job, "samples") ||
			     has_rows(job, "waits") || has_rows(job, "stacks") ||
			     has_rows(job, "operations");
	return true;
}

bool export_ndjson(struct export_job *job, GError **error)
{
	FILE *out = job->output->stream;

	if (!prepare(job, error))
		return false;
	for (const char *const *name = relation_names; job->items && *name; name++) {
		g_autoptr(sqlite3_stmt) query = !job->relation || strcmp(job->relation, *name) == 0
							? select_rows(job, *name)
							: NULL;
		AUTO(json_rows) struct json_rows *rows = json_rows_new(query, *name);

		while (!ferror(out) && session_next(job->session, query)) {
			json_rows_print(rows, out);
			fputc('\n', out);
		}
	}
	return true;
}

bool export_sqlite(struct export_job *job, GError **error)
{
	static const struct sql_format plain = { "exported session", 0x42546578 /* "BTex" */, 1,
						 .schema = "" };
	g_autoptr(sqlite3) db = NULL;

	if (!prepare(job, error) || !(db = sql_create(job->output->draft, &plain, error)))
		return false;
	for (const char *const *name = relation_names; job->items && *name; name++) {
		g_autoptr(sqlite3_stmt) rows = select_rows(job, *name);

		if (rows && (!relation_create(db, *name, rows, false, error) ||
			     !relation_copy(db, *name, job->session, rows, false, error)))
			return false;
	}
	return sql_finish(g_steal_pointer(&db), error);
}
