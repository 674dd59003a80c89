#include "client/views/coverage.h"

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"
#include "common/perf/stack_format.h"
#include "common/session/operations.h"

enum stream_column { ID, BUFFER, CPU, FROM_NS, UNTIL_NS, INSTRUCTIONS, BYTES, TIME_SOURCE };

static void stream_to_json(json_object *row, sqlite3_stmt *query)
{
	json_set_int(row, "id", sql_int64(query, ID, 0));
	json_set_text(row, "buffer", sql_text(query, BUFFER, NULL));
	json_set_id(row, "cpu", sql_int(query, CPU, -1));
	json_set_time(row, "from_ns", sql_int64(query, FROM_NS, NO_TIME));
	json_set_time(row, "until_ns", sql_int64(query, UNTIL_NS, NO_TIME));
	json_set_int(row, "instructions", sql_int64(query, INSTRUCTIONS, 0));
	json_set_int(row, "bytes", sql_int64(query, BYTES, 0));
	json_set_text(row, "time_source", sql_text(query, TIME_SOURCE, NULL));
}

static void add_stream_row(struct table *table, sqlite3_stmt *query)
{
	table_row(table, STYLE_PLAIN);
	table_id(table, sql_int64(query, ID, 0));
	table_id(table, sql_int(query, CPU, -1));
	table_text(table, format_time(sql_int64(query, FROM_NS, NO_TIME)).text);
	table_text(table, format_time(sql_int64(query, UNTIL_NS, NO_TIME)).text);
	table_text(table, format_count((uint64_t)sql_int64(query, INSTRUCTIONS, 0)).text);
	table_text(table, format_size((uint64_t)sql_int64(query, BYTES, 0)).text);
	table_text(table, sql_text(query, TIME_SOURCE, NULL));
}

/* An idle CPU writes nothing, so only the start of its trace can miss the event. */
static bool misses_event(const struct session_trigger *trigger, sqlite3_stmt *query)
{
	return trigger->event_ns != NO_TIME &&
	       sql_int64(query, FROM_NS, NO_TIME) > trigger->event_ns;
}

static const char *event_warning(struct session *session, bool late, bool cpu_traced)
{
	const struct session_thread *thread =
		session_thread_by_tid(session, session->trigger.tid, 0);

	if (late)
		return "The event lies outside the trace: what led up to it was overwritten before the freeze.";
	if (session->trigger.cpu >= 0 && !cpu_traced)
		return "The event lies outside the trace: its CPU left none.";
	if (session->trigger.tid >= FIRST_GOROUTINE_TID)
		return "The trace does not tell the goroutine from others; `latency` and `tail` find calls of its function.";
	if (session->trigger.tid > 0 && !(thread && thread->sources & SOURCE_BIT(SOURCE_TRACE)))
		return "The triggering thread is not in the trace.";
	return NULL;
}

void show_streams(struct session *session, json_object *json)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT id, buffer, cpu, from_ns, until_ns, instructions, bytes, time_source FROM streams ORDER BY cpu, id",
		"");
	struct table *table =
		table_with_columns(">STREAM|>CPU|>FROM|>UNTIL|>INSTRUCTIONS|>TRACE|TIMES");
	json_object *rows = json ? json_set_array(json, "streams") : NULL;
	bool cpu_traced = false, reaches_event = false;
	const char *warning;

	if (!json)
		say(STYLE_BOLD, "\nCovered\n");
	while (session_next(session, query)) {
		if (json)
			stream_to_json(json_append_object(rows), query);
		else
			add_stream_row(table, query);
		if (sql_int64(query, BYTES, 0) &&
		    (session->trigger.cpu < 0 || sql_int(query, CPU, -1) == session->trigger.cpu)) {
			cpu_traced = true;
			reaches_event |= !misses_event(&session->trigger, query);
		}
	}
	table_free(table);
	warning = event_warning(session, cpu_traced && !reaches_event, cpu_traced);
	if (json && warning)
		json_set_text(json, "warning", warning);
	else if (warning)
		say(STYLE_ALERT, "%s\n", warning);
	if (!json && times_caveat(session, SOURCE_TRACE))
		say(STYLE_DIM, "%s\n", times_caveat(session, SOURCE_TRACE));
}

static void source_to_json(json_object *row, sqlite3_stmt *query)
{
	json_set_text(row, "kind", sql_text(query, 0, NULL));
	json_set_id(row, "cpu", sql_int(query, 1, -1));
	json_set_time(row, "from_ns", sql_int64(query, 2, NO_TIME));
	json_set_time(row, "until_ns", sql_int64(query, 3, NO_TIME));
	json_set_id(row, "rate", sql_int(query, 4, -1));
}

static void say_spe(struct session *session)
{
	const struct operation_sampling sampling = operation_sampling(session);
	const struct source_reach *reach = &session->reach[SOURCE_SPE];

	if (session->best_source == SOURCE_SPE)
		say(STYLE_BOLD, "\nCovered\n");
	say(STYLE_PLAIN, "SPE sampled %s operations", format_count(sampling.operations).text);
	if (reach->from_ns != NO_TIME)
		say(STYLE_PLAIN, " from %s to %s", format_time(reach->from_ns).text,
		    format_time(reach->until_ns).text);
	say(STYLE_PLAIN, sampling.operations ? "; `memory` and `branches` show them.\n" : ".\n");
}

void show_sources(struct session *session, json_object *json)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT kind, cpu, from_ns, until_ns, rate FROM sources", "");
	json_object *rows = json ? json_set_array(json, "sources") : NULL;

	while (rows && session_next(session, query))
		source_to_json(json_append_object(rows), query);
	for (enum source_kind kind = SOURCE_SAMPLES; !rows && kind <= SOURCE_WAITS; kind++) {
		const struct source_reach *reach = &session->reach[kind];

		if (!reach->is_held || kind == session->best_source)
			continue;
		if (kind == SOURCE_SAMPLES)
			say(STYLE_PLAIN, "Samples, %d a second, reach back to %s.\n",
			    session->sample_hz, format_time(reach->from_ns).text);
		else
			say(STYLE_PLAIN, "Waits reach back to %s.\n",
			    format_time(reach->from_ns).text);
	}
	if (!rows && session->reach[SOURCE_SPE].is_held)
		say_spe(session);
}
