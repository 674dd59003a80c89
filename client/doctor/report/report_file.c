#include "client/doctor/report/report_file.h"

#include "client/doctor/report/walk_match.h"
#include "common/history/writer.h"
#include "common/store/content.h"
#include "common/store/raw.h"

/* The trace, and what it takes to decode it. None of these names anything. */
#define COPY_TRACE                                         \
	"INSERT INTO clock SELECT * FROM taken.clock;"     \
	"INSERT INTO buffers SELECT * FROM taken.buffers;" \
	"INSERT INTO units SELECT * FROM taken.units;"     \
	"INSERT INTO runs SELECT * FROM taken.runs;"       \
	"INSERT INTO chunks SELECT * FROM taken.chunks;"   \
	"UPDATE session SET origin_ns = (SELECT origin_ns FROM taken.session);"

/* In each, ?1 is the workload. Other threads lose their ids, and their switches among themselves.
 */
static const char *const copies[] = {
	"INSERT INTO triggers(rule, tid, cpu, event_ns, freeze_ns, pid)"
	" SELECT rule, ?1, iif(tid = ?1, cpu, NULL), event_ns, freeze_ns, ?1 FROM taken.triggers"
	" LIMIT 1",
	"INSERT INTO pauses(cpu, from_ns, until_ns, tid)"
	" SELECT cpu, from_ns, until_ns, iif(tid = ?1, tid, NULL) FROM taken.pauses",
	"INSERT INTO switches(cpu, at_ns, prev_tid, next_tid)"
	" SELECT cpu, at_ns, iif(prev_tid = ?1, ?1, NULL), iif(next_tid = ?1, ?1, NULL)"
	" FROM taken.switches WHERE ?1 IN (prev_tid, next_tid) ORDER BY rowid",
	"INSERT INTO switch_spans(cpu, from_ns, until_ns)"
	" SELECT cpu, from_ns, until_ns FROM taken.switch_spans WHERE cpu IN"
	" (SELECT cpu FROM units UNION SELECT cpu FROM switches WHERE next_tid = ?1)",
};

/* The scope should see to this, but the hardware is what is in doubt. */
bool specimen_is_pure(const struct rig *rig)
{
	return rig->is_scoped && rig->view == VIEW_WORKLOAD &&
	       !ask_about_workload(
		       rig->session, rig->workload,
		       "SELECT 1 FROM threads WHERE pid != ?1 AND (instructions OR calls)"
		       " UNION ALL SELECT 1 FROM gaps WHERE address < 0 AND reason = 'unmapped'") &&
	       session_check(rig->session, NULL);
}

static bool add_mappings(sqlite3 *raw, struct history_writer *history, int pid, const char *content,
			 GError **error)
{
	const struct history_image program = { "file", WORKLOAD_NAME, .content = content };
	struct change change = { TIME_MIN, .kind = CHANGE_MAP, .pid = pid, .tid = pid,
				 .image = history_add_image(history, &program, error) };
	g_autoptr(sqlite3_stmt) rows = NULL;

	if (!change.image)
		return false;
	rows = sql_query(
		raw, error,
		"SELECT DISTINCT start_address, end_address, file_offset FROM taken.changes"
		" JOIN taken.images ON id = image WHERE pid = ? AND content = ?",
		"is", pid, content);
	while (rows && sql_next(rows)) {
		change.start = (uint64_t)sql_int64(rows, 0, 0);
		change.end = (uint64_t)sql_int64(rows, 1, 0);
		change.offset = (uint64_t)sql_int64(rows, 2, 0);
		if (!history_add(history, &change, error))
			return false;
	}
	return rows && sql_done(rows, error);
}

static bool add_workload(const struct stage *stage, sqlite3 *raw, int pid, GError **error)
{
	const struct change thread = { TIME_MIN, .kind = CHANGE_THREAD, .pid = pid, .tid = pid,
				       .text = WORKLOAD_NAME };
	AUTO(history_writer) struct history_writer *history = history_writer_new(raw);
	size_t size;
	const char *program = workload_program(&size);
	g_autofree char *content = stage_add_image(stage, program, size, error);

	return content && history_add(history, &thread, error) &&
	       add_mappings(raw, history, pid, content, error);
}

static bool add_specimen(const struct stage *stage, sqlite3 *raw, const struct specimen *specimen,
			 GError **error)
{
	if (!sql_run(raw, error, "ATTACH ? AS taken", "s", specimen->raw) ||
	    !sql_script(raw, COPY_TRACE, error))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(copies); i++)
		if (!sql_run(raw, error, copies[i], "i", specimen->pid))
			return false;
	return sql_run(raw, error, "UPDATE main.triggers SET reason = 'doctor''s check: ' || ?",
		       "s", specimen->check) &&
	       raw_add_scope(raw, "/" WORKLOAD_NAME, false, error) &&
	       add_workload(stage, raw, specimen->pid, error);
}

static bool save_session(const struct store *store, const struct specimen *specimen,
			 const GPtrArray *lines, GError **error)
{
	AUTO(stage) struct stage *stage = stage_new_session(store, error);
	g_autoptr(sqlite3) raw = stage ? raw_create(stage->raw, error) : NULL;

	if (!raw || !raw_add_session(raw,
				     &(struct raw_session){ stage->id, .source = TRACE_SOURCE,
							    .origin_ns = NO_TIME },
				     error))
		return false;
	for (unsigned i = 0; i < lines->len; i++)
		if (!raw_add_note(raw, lines->pdata[i], error))
			return false;
	return (!specimen->raw || add_specimen(stage, raw, specimen, error)) &&
	       sql_finish(g_steal_pointer(&raw), error) && stage_publish_raw(stage, error);
}

static bool add_json(const char *path, const char *json, GError **error)
{
	g_autoptr(sqlite3) bundle = NULL;

	if (sqlite3_open_v2(path, &bundle, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
		return fail(error, "cannot write %s: %s", path, sqlite3_errmsg(bundle));
	return sql_script(bundle, "CREATE TABLE report(json TEXT)", error) &&
	       sql_run(bundle, error, "INSERT INTO report VALUES (?)", "s", json);
}

bool report_file_write(struct output_file *output, const struct workspace *workspace,
		       const struct specimen *specimen, const GPtrArray *lines, const char *json,
		       GError **error)
{
	g_autofree char *store_path = g_build_filename(workspace->directory, "public", NULL);
	g_autofree char *path = g_build_filename(workspace->directory, "bundle", NULL);
	const char *const export[] = { "export", "last", "--format", "bundle", "-o", path, NULL };
	AUTO(store) struct store *store = store_open(store_path, true, error);
	g_autofree char *printed = NULL, *bytes = NULL;
	size_t size;

	if (!store || !save_session(store, specimen, lines, error) ||
	    !(printed = run_worker_verb(store, export, error)) || !add_json(path, json, error) ||
	    !g_file_get_contents(path, &bytes, &size, error))
		return false;
	fwrite(bytes, 1, size, output->stream);
	return output_file_commit(output, error);
}
