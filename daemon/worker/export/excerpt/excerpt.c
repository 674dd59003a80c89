#include "daemon/worker/export/excerpt/excerpt.h"

#include "common/base/sql_row.h"
#include "daemon/worker/replay/replay.h"

static bool write_remarks(const struct excerpt *excerpt, GError **error)
{
	g_autofree char *note = g_strdup_printf(
		"This session was cut down to pid %d, %s the kernel. Other processes and the notes about the whole machine are left out.",
		excerpt->pid, excerpt->has_kernel ? "with its time in" : "without the code of");

	return raw_add_note(excerpt->bundle, note, error) &&
	       sql_add_row(excerpt->bundle, "excerpt", error, column_int("pid", excerpt->pid),
			   column_int("has_kernel", excerpt->has_kernel));
}

/* Where the kernel has been left out, it cannot be put back. */
static bool check_kernel(const struct excerpt *excerpt, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(excerpt->input->raw, NULL,
						  "SELECT 1 FROM excerpt WHERE NOT has_kernel", "");

	return !excerpt->has_kernel || !query || !sql_next(query) ||
	       fail(error, "the session is from a bundle that was made without --kernel");
}

bool excerpt_write(const struct export *export, sqlite3 *bundle, GError **error)
{
	AUTO(replay) struct replay *replay = replay_open(export->store, export->id, error);
	struct raw_input *input = replay ? replay_input(replay) : NULL;
	struct excerpt excerpt = { input, NULL, export->pid, export->has_kernel, bundle };
	bool is_written;

	if (!input)
		return false;
	if (!input->bare_metal)
		excerpt.history = history_excerpt_new(
			input->history, export->pid,
			input->trigger_ns == NO_TIME ? TIME_MAX : input->trigger_ns,
			export->has_kernel);
	if (!excerpt.history)
		return fail(error, "%s has no process %d; `backtrail show %s` lists its threads",
			    session_name(export->store, export->id).text, export->pid,
			    session_argument(export->store, export->id).text);
	is_written = check_kernel(&excerpt, error) && write_remarks(&excerpt, error) &&
		     excerpt_write_tables(&excerpt, error) &&
		     history_excerpt_write(excerpt.history, input->raw, bundle, error) &&
		     excerpt_write_samples(&excerpt, error) &&
		     excerpt_write_operations(&excerpt, error) &&
		     excerpt_write_trace(&excerpt, error);
	history_excerpt_free(excerpt.history);
	return is_written;
}
