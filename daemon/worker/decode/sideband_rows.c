#include "daemon/worker/decode/sideband_rows.h"

#include <opencsd/c_api/opencsd_c_api.h>

/* The origin for times of the sideband, which are of no use beside ticks. */
static int64_t sideband_origin(const struct raw_input *source)
{
	return source->time_source == TIME_TICKS ? NO_TIME : source->origin_ns;
}

/* Copy the rows of @select, whose one parameter is the origin of times. */
static bool copy_rows(sqlite3 *db, const struct raw_input *source, const char *select,
		      const char *insert, GError **error)
{
	g_autoptr(sqlite3_stmt) from =
		sql_query(source->raw, error, select, "t", sideband_origin(source));
	g_autoptr(sqlite3_stmt) to = from ? sql_query(db, error, insert, "") : NULL;

	if (!to)
		return false;
	while (sql_next(from)) {
		for (int i = 0; i < sqlite3_bind_parameter_count(to); i++)
			sqlite3_bind_value(to, i + 1, sqlite3_column_value(from, i));
		if (!sql_insert(to, error, ""))
			return false;
	}
	return sql_done(from, error);
}

static bool write_session(const struct session_writer *writer, GError **error)
{
	g_autofree char *version =
		g_strdup_printf(PACKAGE_VERSION " (OpenCSD %s)", ocsd_get_version_str());

	return copy_rows(
		       writer->db, writer->input,
		       "SELECT id, host, boot_id, wall_time, source, origin, ? FROM session",
		       "INSERT INTO session(id, host, boot_id, wall_time, source, origin, origin_ns)"
		       " VALUES (?, ?, ?, ?, ?, ?, ?)",
		       error) &&
	       sql_run(writer->db, error,
		       "UPDATE session SET schema_version = ?, decoder_version = ?, engine = ?,"
		       " time_source = ?, sample_hz = nullif(?, 0), scope = ?",
		       "isssis", session_format.version, version, writer->engine,
		       writer->time_source, writer->sample_hz, writer->input->scope);
}

static bool write_trigger(const struct session_writer *writer, sqlite3_stmt *row, GError **error)
{
	const struct raw_input *source = writer->input;
	const int64_t event_ns = sql_int64(row, 5, NO_TIME);
	const int pid = sql_int(row, 2, -1), tid = sql_int(row, 3, -1);
	const struct history_thread *thread =
		history_find_thread(source->history, tid > 0 ? tid : pid, event_ns, event_ns);
	const struct history_thread *leader =
		thread ? history_find_thread(source->history, thread->pid, event_ns, event_ns)
		       : NULL;

	return sql_add_row(
		writer->db, "triggers", error, column_text("rule", sql_text(row, 0, NULL)),
		column_text("reason", sql_text(row, 1, NULL)),
		column_id("pid", thread ? thread->pid : pid),
		column_text("process", leader ? leader->comm : NULL), column_id("tid", tid),
		column_id("cpu", sql_int(row, 4, -1)),
		column_time("event_ns", session_time(source, event_ns)),
		column_time("freeze_ns", session_time(source, sql_int64(row, 6, NO_TIME))),
		column_text("function", sql_text(row, 7, NULL)),
		column_time("began_ns", session_time(source, sql_int64(row, 8, NO_TIME))));
}

static bool write_triggers(const struct session_writer *writer, GError **error)
{
	g_autoptr(sqlite3_stmt) rows = sql_query(
		writer->input->raw, error,
		"SELECT rule, reason, pid, tid, cpu, event_ns, freeze_ns, function, began_ns FROM triggers",
		"");

	while (rows && sql_next(rows))
		if (!write_trigger(writer, rows, error))
			return false;
	return rows && sql_done(rows, error);
}

bool sideband_notes_write(const struct session_writer *writer, GError **error)
{
	return copy_rows(writer->db, writer->input, "SELECT text, pid, ? FROM notes",
			 "INSERT INTO notes VALUES (?, ?)", error);
}

/* A thread's cgroup may have been read before it was moved, so its trace counts for more. */
bool sideband_scope_note(const struct session_writer *writer, GError **error)
{
	return sql_run(
		writer->db, error,
		"INSERT INTO notes(text) SELECT coalesce((SELECT"
		" printf('pid %d has no trace, since it is outside capture.scope, which holds trace to %s', pid, scope)"
		" FROM threads WHERE pid = (SELECT pid FROM triggers LIMIT 1) GROUP BY pid"
		" HAVING total(instructions) = 0 AND min(instr(cgroup || '/', scope || '/') != 1)),"
		" 'capture.scope holds trace to ' || scope || ', so threads outside it have none')"
		" FROM session WHERE scope NOT NULL",
		"");
}

bool sideband_rows_write(const struct session_writer *writer, GError **error)
{
	const struct raw_input *source = writer->input;
	sqlite3 *db = writer->db;

	return write_session(writer, error) && write_triggers(writer, error) &&
	       copy_rows(
		       db, source,
		       "SELECT cpu, at_ns - ?, prev_tid, next_tid FROM switches ORDER BY at_ns, cpu, rowid",
		       "INSERT INTO switches VALUES (?, ?, ?, ?)", error) &&
	       copy_rows(
		       db, source,
		       "SELECT cpu, name, from_ns - ?1, until_ns - ?1, iif(running_ns < enabled_ns,"
		       " round(1.0 * count * enabled_ns / running_ns), count), enabled_ns, running_ns,"
		       " count IS NOT NULL AND running_ns < enabled_ns FROM counters",
		       "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?, ?, ?)", error) &&
	       copy_rows(db, source, "SELECT cpu, from_ns - ?1, until_ns - ?1 FROM switch_spans",
			 "INSERT INTO switch_spans VALUES (?, ?, ?)", error) &&
	       history_write_mappings(source->history, db, sideband_origin(source), error) &&
	       history_write_doubts(source->history, db, sideband_origin(source), error);
}
