/* The rows that SQL alone can choose. */
#include "daemon/worker/export/excerpt/excerpt.h"

#include "common/base/sql_row.h"

#define OWN_TRIGGER "(is_own(pid, event_ns) OR (tid > 0 AND shown_tid(tid, event_ns) = tid))"
/* From where a reason may tell of others: a tracepoint's fields, or the sender of a signal. */
#define TELLS_OF_OTHERS "((^|: )[\\w-]+:\\w+\\K \\w+=.*| while .* ran)$"
#define OWN_STACK "is_own(pid, at_ns)"

/* All that goes in as it is. `values` are for `columns`, and the same if NULL. */
static const struct allowed_rows {
	const char *table, *columns, *values, *condition;
} allowed[] = {
	{ "session", "id, host, boot_id, wall_time, source, origin, origin_ns, ordinal_times",
	  "id, host, boot_id, wall_time, source, iif(origin IS NULL, NULL, 'a recording'),"
	  " origin_ns, ordinal_times",
	  "1" },
	{ "clock", "zero, mult, shift", NULL, "1" },
	/* The first stands for time 0. Rules and reasons are free text, which may name anybody. */
	{ "triggers", "rule, reason, event_ns, freeze_ns",
	  "'withheld', iif(coalesce(pid, tid) > 0, 'an event of " ANOTHER_PROCESS "',"
	  " 'an event that was not about one process'), event_ns, freeze_ns",
	  "(rule, event_ns) IS (SELECT rule, event_ns FROM triggers LIMIT 1) AND " OWN_TRIGGER
	  " IS NOT 1" },
	{ "triggers", "rule, reason, tid, cpu, event_ns, freeze_ns, pid, function, began_ns",
	  "rule, own_reason(reason), tid, cpu, event_ns, freeze_ns, pid, function, began_ns",
	  OWN_TRIGGER },
	{ "notes", "text, pid", NULL, "is_own(pid, NULL)" },
	{ "images",
	  "id, kind, path, build_id, content, missing, late, symbols, symbols_format, address",
	  NULL, "has_image(id)" },
	{ "switches", "cpu, at_ns, prev_tid, next_tid",
	  "cpu, at_ns, shown_tid(prev_tid, at_ns) AS prev, shown_tid(next_tid, at_ns) AS next",
	  "prev IS NOT next OR prev IS prev_tid" },
	{ "switch_spans", "cpu, from_ns, until_ns", NULL, "1" },
	{ "sampling", "frequency, machine", NULL, "1" },
	{ "sample_rings", "cpu, event, from_ns, until_ns, wrapped, throttles", NULL, "1" },
	{ "wait_tiers", "shortest_ns, from_ns, until_ns", NULL, "1" },
	{ "stack_orders", "pid, tid, event_ns, is_alone, missing", NULL,
	  "is_own(pid, event_ns) OR (pid > 0 AND shown_tid(pid, event_ns) = pid)" },
#define STACK_COLUMNS(owner)                                                                         \
	"pid, tid, at_ns, missing, arrived_ns, left_ns, state, cpu, machine, pc, registers, is_cut," \
	" syscall, mutex_address, is_surely_mutex, " owner ", signal, signal_code,"                  \
	" is_sent_by_self, fault_address, fault_access"
	{ "stack_threads", STACK_COLUMNS("owner_tid"), STACK_COLUMNS("shown_tid(owner_tid, at_ns)"),
	  OWN_STACK },
	{ "stack_words", "tid, address, words", NULL,
	  "tid IN (SELECT tid FROM stack_threads WHERE " OWN_STACK ")" },
	{ "buffers", "id, name, framing", NULL, "id IN (SELECT buffer FROM spe_units)" },
	{ "spe_units", "buffer, cpu, midr, period, filters, collisions, losses, zero, mult, shift",
	  NULL, "1" },
	/* They are sums over whole CPUs. */
	{ "counters", "cpu, name, from_ns, until_ns, count, enabled_ns, running_ns", NULL, "1" },
};

static void sql_is_own(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
	const struct excerpt *excerpt = sqlite3_user_data(call);
	const int pid = sqlite3_value_int(values[0]);

	sqlite3_result_int(call, sqlite3_value_type(values[1]) == SQLITE_NULL
					 ? pid == excerpt->pid
					 : history_excerpt_has_pid(excerpt->history, pid,
								   sqlite3_value_int64(values[1])));
}

static void sql_shown_tid(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
	const int64_t at_ns = sqlite3_value_int64(values[1]);

	if (sqlite3_value_type(values[0]) != SQLITE_NULL)
		sqlite3_result_int(call, excerpt_tid(sqlite3_user_data(call),
						     sqlite3_value_int(values[0]), at_ns, at_ns));
}

static void sql_has_image(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
	const struct excerpt *excerpt = sqlite3_user_data(call);

	sqlite3_result_int(
		call, history_excerpt_has_image(excerpt->history, sqlite3_value_int64(values[0])));
}

static void sql_own_reason(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
	const char *reason = (const char *)sqlite3_value_text(values[0]);
	g_autoptr(GRegex) others =
		g_regex_new(TELLS_OF_OTHERS, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);

	if (reason)
		sqlite3_result_text(
			call,
			g_regex_replace_literal(others, reason, -1, 0, " [withheld]", 0, NULL), -1,
			g_free);
}

static void define(const struct excerpt *excerpt, const char *name, int arguments,
		   typeof(sql_is_own) *function)
{
	if (sqlite3_create_function(excerpt->input->raw, name, arguments,
				    SQLITE_UTF8 | SQLITE_DIRECTONLY, (void *)excerpt, function,
				    NULL, NULL) != SQLITE_OK)
		out_of_memory();
}

static bool copy_allowed(const struct excerpt *excerpt, const struct allowed_rows *rows,
			 GError **error)
{
	g_autofree char *select =
		g_strdup_printf("SELECT %s FROM %s WHERE %s", rows->values ?: rows->columns,
				rows->table, rows->condition);
	g_autoptr(sqlite3_stmt) from = sql_query(excerpt->input->raw, error, select, "");
	g_autoptr(GString) insert = g_string_new(NULL);
	g_autoptr(sqlite3_stmt) to = NULL;

	if (!from)
		return false;
	g_string_printf(insert, "INSERT INTO %s(%s) VALUES (?", rows->table, rows->columns);
	for (int i = 1; i < sqlite3_column_count(from); i++)
		g_string_append(insert, ", ?");
	to = sql_query(excerpt->bundle, error, g_string_append_c(insert, ')')->str, "");
	while (to && sql_next(from)) {
		for (int i = 0; i < sqlite3_column_count(from); i++)
			sqlite3_bind_value(to, i + 1, sqlite3_column_value(from, i));
		if (!sql_insert(to, error, ""))
			return false;
	}
	return to && sql_done(from, error);
}

static bool write_scope(const struct excerpt *excerpt, GError **error)
{
	const struct raw_input *input = excerpt->input;
	g_autofree char *own = g_strconcat(history_excerpt_cgroup(excerpt->history), "/", NULL);
	g_autofree char *scope = g_strconcat(input->scope, "/", NULL);

	return !scope ||
	       raw_add_scope(excerpt->bundle,
			     own && g_str_has_prefix(own, scope) ? input->scope
								 : "another control group",
			     input->scope_shows_every_turn && excerpt->has_kernel, error);
}

static bool write_pauses(const struct excerpt *excerpt, GError **error)
{
	for (unsigned i = 0; i < excerpt->input->pauses->len; i++) {
		struct raw_pause pause = g_array_index(excerpt->input->pauses, struct raw_pause, i);

		pause.tid = -1;
		if (!raw_add_pause(excerpt->bundle, &pause, error))
			return false;
	}
	return true;
}

bool excerpt_write_tables(const struct excerpt *excerpt, GError **error)
{
	define(excerpt, "is_own", 2, sql_is_own);
	define(excerpt, "shown_tid", 2, sql_shown_tid);
	define(excerpt, "own_reason", 1, sql_own_reason);
	define(excerpt, "has_image", 1, sql_has_image);
	for (size_t i = 0; i < G_N_ELEMENTS(allowed); i++)
		if (!copy_allowed(excerpt, &allowed[i], error))
			return false;
	return write_scope(excerpt, error) && write_pauses(excerpt, error);
}
