#include "client/views/missing.h"

#include <string.h>

#include "client/views/nameless.h"
#include "common/base/units.h"
#include "common/cli/terminal.h"
#include "common/session/thread_rank.h"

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
	{ "truncated", "`backtrail status` shows the state of each trace buffer", false },
	{ "snapshot", "trigger less often", false },
	{ "overflow", "set capture.kernel to false to make less trace", false },
	{ "unseen", "raise capture.memory, and trace all CPUs", false },
	{ "ambiguous", "set capture.timestamps to dense", false },
	{ "before-history", "raise history.max_age and history.max_log_size", false },
	{ "decoder-failed", "try `backtrail decode` with another --engine", true },
	{ "internal-error",
	  "please report it with a bundle, and try `backtrail decode --engine opencsd`", true },
};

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

const char *gap_remedy(struct session *session, const char *reason)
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

struct missing_report {
	struct session *session;
	int pid; /* of the subject; -1 if there is none, and all bears on the incident */
	unsigned lines;
	uint64_t other_gaps, other_images, other_notes;
};

/* A gap of a stream bears on the threads that ran in that stream, or were sampled on its CPU, and
 * on the trigger's CPU.
 */
#define SELECT_GAP_COUNTS                                                                               \
	"SELECT reason, count(*), total(?1 IS NULL OR source NOT NULL OR iif(thread_id IS NULL,"        \
	" stream IN (SELECT id FROM streams WHERE cpu = ?2 OR cpu IN (SELECT cpu FROM sample_rows"      \
	"  WHERE thread_id IN (SELECT id FROM threads WHERE pid = ?1)) UNION SELECT stream FROM slices" \
	"  WHERE thread_id IN (SELECT id FROM threads WHERE pid = ?1)),"                                \
	" thread_id IN (SELECT id FROM threads WHERE pid = ?1))) FROM gaps GROUP BY 1 ORDER BY 3 DESC, 2 DESC"

static void show_gaps(struct missing_report *report, json_object *rows)
{
	struct session *session = report->session;
	g_autoptr(sqlite3_stmt) query =
		session_query(session, SELECT_GAP_COUNTS, "nn", report->pid, session->trigger.cpu);

	while (session_next(session, query)) {
		const char *reason = sql_text(query, 0, "unknown"),
			   *remedy = gap_remedy(session, reason);
		const uint64_t count = (uint64_t)sql_int64(query, 1, 0),
			       own = (uint64_t)sql_int64(query, 2, 0);
		json_object *row = rows ? json_append_object(rows) : NULL;

		report->other_gaps += count - own;
		report->lines += own > 0;
		if (!row && own)
			say(STYLE_PLAIN, "%s x %s: %s%s%s\n", reason, format_count(own).text,
			    gap_reason_meaning(reason) ?: "a gap", remedy ? "; " : "",
			    remedy ?: "");
		if (!row)
			continue;
		json_set_text(row, "reason", reason);
		json_set_count(row, "count", count);
		json_set_count(row, "count_in_incident", own);
		json_set_text(row, "meaning", gap_reason_meaning(reason));
		json_set_text(row, "remedy", remedy);
	}
}

static void show_images(struct missing_report *report, json_object *rows)
{
	static const char *const columns[] = { "path", "build_id", "state", "problem" };
	g_autoptr(sqlite3_stmt) query = session_query(
		report->session,
		"SELECT path, build_id, state, problem, ?1 IS NULL OR kind = 'kernel'"
		" OR path IN (SELECT path FROM mappings WHERE pid = ?1)"
		" OR id IN (SELECT image_id FROM gaps JOIN threads ON threads.id = thread_id WHERE pid = ?1)"
		" FROM images WHERE problem IS NOT NULL ORDER BY id",
		"n", report->pid);
	unsigned count = 0;

	while (session_next(report->session, query)) {
		const char *path = sql_text(query, 0, "?"), *problem = sql_text(query, 3, "");
		const bool is_own = sql_int(query, 4, 0);
		json_object *row = rows ? json_append_object(rows) : NULL;

		for (int i = 0; row && i < (int)G_N_ELEMENTS(columns); i++)
			json_set_text(row, columns[i], sql_text(query, i, NULL));
		if (row)
			json_set_bool(row, "in_incident", is_own);
		else if (!is_own)
			report->other_images++;
		else if (count++ < MAX_IMAGES)
			say(STYLE_ALERT, "%s%s%s\n", strstr(problem, path) ? "" : path,
			    strstr(problem, path) ? "" : ": ", problem);
	}
	if (count > MAX_IMAGES)
		say(STYLE_DIM, "... and %u more images, which --json lists\n", count - MAX_IMAGES);
	report->lines += count;
}

static void show_notes(struct missing_report *report, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(report->session, SELECT_OTHER_NOTES, "");

	while (session_next(report->session, query)) {
		const int pid = sql_int(query, 1, -1);

		if (rows) {
			json_object_array_add(rows, json_text(sql_text(query, 0, "")));
		} else if (report->pid > 0 && pid >= 0 && pid != report->pid) {
			report->other_notes++;
		} else {
			say(STYLE_PLAIN, "%s\n", sql_text(query, 0, ""));
			report->lines++;
		}
	}
}

static void say_missing_stacks(struct missing_report *report)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		report->session,
		"SELECT missing, count(*), min(tid) FROM thread_stacks JOIN threads ON id = thread_id WHERE missing NOT NULL GROUP BY 1",
		"");

	for (; session_next(report->session, query); report->lines++)
		if (sql_int(query, 1, 0) == 1)
			say(STYLE_PLAIN, "The stack of tid %d: %s\n", sql_int(query, 2, 0),
			    sql_text(query, 0, ""));
		else
			say(STYLE_PLAIN, "The stacks of %d threads: %s\n", sql_int(query, 1, 0),
			    sql_text(query, 0, ""));
}

static void append_count(GString *text, uint64_t count, const char *noun)
{
	if (count)
		g_string_append_printf(text, "%s%s %s%s", text->len ? ", " : "",
				       format_count(count).text, noun, count == 1 ? "" : "s");
}

static void say_rest_of_host(const struct missing_report *report)
{
	g_autoptr(GString) text = g_string_new(NULL);

	append_count(text, report->other_gaps, "gap");
	append_count(text, report->other_images, "missing image");
	append_count(text, report->other_notes, "note");
	if (text->len)
		say(STYLE_DIM, "In the rest of the host: %s; --json lists them.\n", text->str);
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
	const struct session_thread *thread = triggering_thread(session);
	struct missing_report report = { session, .pid = thread ? thread->pid
							 : session_has_subject(session)
								 ? session->trigger.pid
								 : -1 };

	if (!json)
		say(STYLE_BOLD, "\nMissing\n");
	show_gaps(&report, json ? json_set_array(json, "gaps") : NULL);
	show_images(&report, json ? json_set_array(json, "missing_images") : NULL);
	report.lines += show_nameless(session, report.pid,
				      json ? json_set_array(json, "missing_names") : NULL);
	show_notes(&report, json ? json_set_array(json, "notes") : NULL);
	if (json)
		return;
	say_missing_stacks(&report);
	if (!report.lines)
		say(STYLE_PLAIN, report.other_gaps + report.other_images + report.other_notes
					 ? "Nothing that bears on this incident.\n"
					 : "Nothing.\n");
	say_rest_of_host(&report);
	say_late_kernel(session);
}
