#include "client/views/operation_view.h"

#include <errno.h>

#include "common/session/thread_rank.h"

static void keep_subject(struct view *view)
{
	const struct session_thread *triggering = triggering_thread(view->session);
	const int pid = triggering ? triggering->pid : view->session->trigger.pid;
	g_autofree char *subject = subject_describe(view->session);

	for (unsigned i = view->threads->len; i-- > 0;)
		if (view_thread(view, i) != triggering &&
		    (pid < 0 || view_thread(view, i)->pid != pid))
			g_ptr_array_remove_index(view->threads, i);
	if (!view->threads->len)
		set_error(&view->error, ENOENT,
			  "SPE sampled nothing of %s; --pid, --comm or --all-threads shows others",
			  subject);
}

bool operation_view_open(struct view *view)
{
	view->filter->usable_sources = SOURCE_BIT(SOURCE_SPE);
	if (!view_open(view, FILTER_ALL_THREADS))
		return false;
	if (!filter_chooses_threads(view->filter) && !view->filter->function &&
	    session_has_subject(view->session))
		keep_subject(view);
	return !view->error;
}

void operation_view_read(const struct view *view, operation_fn *take, void *context)
{
	const struct filter *filter = view->filter;
	g_autoptr(GHashTable) threads = g_hash_table_new(NULL, NULL);
	AUTO_OPERATIONS struct operation_cursor cursor =
		operation_cursor_open(view->session, filter->since_ns, filter->until_ns);
	const struct operation *operation;

	for (unsigned i = 0; i < view->threads->len; i++)
		g_hash_table_add(threads, GSIZE_TO_POINTER(view_thread(view, i)->id));
	while ((operation = operation_cursor_next(&cursor)))
		if (operation->events & EVENT_RETIRED && filter_takes_cpu(filter, cursor.cpu) &&
		    g_hash_table_contains(threads, GUINT_TO_POINTER(operation->thread_id)) &&
		    (!filter->functions ||
		     functions_hold(
			     filter->functions,
			     operation_site(view->session, operation->site_id)->function_id)))
			take(context, &cursor, operation);
}

static uint64_t count_gaps(struct session *session)
{
	g_autoptr(sqlite3_stmt) row =
		session_query(session, "SELECT count(*) FROM gaps WHERE source = ?", "s",
			      source_kind_name(SOURCE_SPE));

	return session_next(session, row) ? (uint64_t)sql_int64(row, 0, 0) : 0;
}

bool operation_view_begin(struct view *view, uint64_t samples, const char *what)
{
	const struct operation_sampling sampling = operation_sampling(view->session);
	const uint64_t gaps = count_gaps(view->session);

	if (!samples)
		set_error(&view->error, ENOENT, "SPE sampled no %s%s%s%s", what,
			  sampling.operations ? " that match" : "",
			  sampling.filters ? "; it kept only what passed " : "",
			  sampling.filters ?: "");
	if (!samples || view->session->error)
		return false;
	terminal_begin(view->command);
	if (view->command->json) {
		warn_gap_count(gaps);
		return true;
	}
	view_say_scope(view);
	say(STYLE_DIM, "%s samples of %s", format_count(samples).text, what);
	if (sampling.period)
		say(STYLE_DIM, "; each stands for %s.\n", format_count(sampling.period).text);
	else
		say(STYLE_DIM, "; the period is not known, so each counts once.\n");
	if (sampling.filters)
		say(STYLE_DIM, "SPE kept only what passed %s.\n", sampling.filters);
	say_gap_count(gaps);
	return true;
}
