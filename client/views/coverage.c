#include "client/views/coverage.h"

#include <string.h>

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"

#define MAX_IMAGES 10
#define RIGHT_BINARIES "give the right binaries to `backtrail decode SESSION --symfs DIR`"
#define BINARIES "give the binaries to `backtrail decode SESSION --symfs DIR`"
#define RIGHT_DUMPS "put the right memory dumps in the snapshot's directory and import again"
#define CHANGED_CODE "the kernel's or a JIT's code changed after it ran, which no file can mend"

static const struct {
	const char *reason, *remedy;
	bool for_imports; /* too; the others are the daemon's settings */
} remedies[] = {
	{ "overwritten", "raise capture.memory, or trace fewer CPUs, to see further back", false },
	{ "wrap", "raise capture.memory to wrap less often", false },
	{ "truncated", "`backtrail status` shows the state of each sink", false },
	{ "snapshot", "trigger less often", false },
	{ "overflow", "set capture.kernel to false to make less trace", false },
	{ "unseen", "raise capture.memory, and trace all CPUs", false },
	{ "decoder-failed", "try `backtrail decode` with another --engine", true },
};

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
	if (late)
		return "The event lies outside the trace: what led up to it was overwritten before the freeze.";
	if (session->trigger.cpu >= 0 && !cpu_traced)
		return "The event lies outside the trace: its CPU left none.";
	if (session->trigger.tid > 0 && !session_thread_by_tid(session, session->trigger.tid, 0))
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
	if (json)
		json_set_text(json, "warning", warning);
	else if (warning)
		say(STYLE_ALERT, "%s\n", warning);
	if (!json && times_caveat(session, SOURCE_TRACE))
		say(STYLE_DIM, "%s\n", times_caveat(session, SOURCE_TRACE));
}

/* The kernel patches itself and a JIT reuses its memory, so only other code has a right file. */
static const char *mismatch_remedy(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT min(changes), max(changes) FROM (SELECT coalesce(late OR address < 0, 0)"
		" AS changes FROM gaps LEFT JOIN images ON id = image_id WHERE reason = 'mismatch')",
		"");

	if (!session_next(session, query) || !sql_int(query, 1, 0))
		return RIGHT_BINARIES;
	return sql_int(query, 0, 0) ? CHANGED_CODE
				    : "in some " CHANGED_CODE "; for the rest, " RIGHT_BINARIES;
}

/* --symfs supplies only files. The line of any other image has that image's remedy. */
static const char *missing_image_remedy(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT 1 FROM gaps LEFT JOIN images ON id = image_id WHERE reason = 'missing-image'"
		" AND coalesce(kind, 'file') IN ('file', 'vdso')",
		"");

	return session_next(session, query) ? BINARIES : NULL;
}

static const char *remedy_for(struct session *session, const char *reason)
{
	if (strcmp(reason, "mismatch") == 0)
		return g_strcmp0(session->source, "snapshot") == 0 ? RIGHT_DUMPS
								   : mismatch_remedy(session);
	if (strcmp(reason, "missing-image") == 0)
		return missing_image_remedy(session);
	for (size_t i = 0; i < G_N_ELEMENTS(remedies); i++)
		if (strcmp(remedies[i].reason, reason) == 0 &&
		    (!session->origin || remedies[i].for_imports))
			return remedies[i].remedy;
	return NULL;
}

static unsigned show_gaps(struct session *session, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT reason, count(*) FROM gaps GROUP BY 1 ORDER BY 2 DESC", "");
	unsigned shown = 0;

	for (; session_next(session, query); shown++) {
		const char *reason = sql_text(query, 0, "unknown"),
			   *remedy = remedy_for(session, reason);
		uint64_t count = (uint64_t)sql_int64(query, 1, 0);
		json_object *row = rows ? json_append_object(rows) : NULL;

		if (!row) {
			say(STYLE_PLAIN, "%s x %s: %s%s%s\n", reason, format_count(count).text,
			    gap_reason_meaning(reason) ?: "a gap", remedy ? "; " : "",
			    remedy ?: "");
			continue;
		}
		json_set_text(row, "reason", reason);
		json_set_count(row, "count", count);
		json_set_text(row, "meaning", gap_reason_meaning(reason));
		json_set_text(row, "remedy", remedy);
	}
	return shown;
}

static unsigned show_images(struct session *session, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT path, build_id, state, problem FROM images WHERE problem IS NOT NULL ORDER BY id",
		"");
	unsigned count = 0;

	for (; session_next(session, query); count++) {
		const char *path = sql_text(query, 0, "?"),
			   *problem = sql_text(query, 3, sql_text(query, 2, ""));
		json_object *row = rows ? json_append_object(rows) : NULL;

		for (int i = 0; row && i < sqlite3_column_count(query); i++)
			json_set_text(row, sqlite3_column_name(query, i), sql_text(query, i, NULL));
		if (!row && count < MAX_IMAGES)
			say(STYLE_ALERT, "%s%s%s\n", strstr(problem, path) ? "" : path,
			    strstr(problem, path) ? "" : ": ", problem);
	}
	if (!rows && count > MAX_IMAGES)
		say(STYLE_DIM, "... and %u more images, which --json lists\n", count - MAX_IMAGES);
	return count;
}

static unsigned show_notes(struct session *session, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(session, SELECT_OTHER_NOTES, "");
	unsigned count = 0;

	for (; session_next(session, query); count++) {
		if (rows)
			json_object_array_add(rows, json_text(sql_text(query, 0, "")));
		else
			say(STYLE_PLAIN, "%s\n", sql_text(query, 0, ""));
	}
	return count;
}

static void say_late_kernel(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT 1 FROM images WHERE late AND kind = 'kernel' AND state = 'ok'",
		"");

	if (session_next(session, query))
		say(STYLE_DIM, "The kernel's code was read after it ran.\n");
}

void show_missing(struct session *session, json_object *json)
{
	unsigned lines;

	if (!json)
		say(STYLE_BOLD, "\nMissing\n");
	lines = show_gaps(session, json ? json_set_array(json, "gaps") : NULL);
	lines += show_images(session, json ? json_set_array(json, "missing_images") : NULL);
	lines += show_notes(session, json ? json_set_array(json, "notes") : NULL);
	if (!json && !lines)
		say(STYLE_PLAIN, "Nothing.\n");
	if (!json)
		say_late_kernel(session);
}
