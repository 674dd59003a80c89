#include "client/support/view.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/session/recorded_stack.h"
#include "common/session/thread_rank.h"

#define MAX_INDENT 32
#define LINE_WIDTH 96

void view_clear(struct view *view)
{
	g_clear_pointer(&view->threads, g_ptr_array_unref);
	g_clear_error(&view->error);
	session_free(view->session);
	filter_free(view->filter);
}

bool view_parse(struct view *view, struct command *command, const GOptionEntry *options,
		int arguments)
{
	view->command = command;
	view->filter = filter_new();
	view->rows.out = stdout;
	command->filters = filter_options(view->filter);
	return command_parse(command, options, 1, arguments);
}

void warn_if_early(const struct session *session)
{
	if (session && session->is_early)
		log_warning(
			"%s is still being decoded. This early answer has only the triggering process, and the trace of the last CPUs that its thread ran on; the ids of calls and threads will change",
			session_name(session->store, session->id).text);
}

bool view_open(struct view *view, enum filter_default fallback)
{
	int64_t id;
	AUTO(store)
	struct store *store =
		session_locate(view->command->store, view->command->argv[1], &id, &view->error);

	if (store)
		view->session = (view->takes_early ? session_open_soonest
						   : session_open_id)(store, id, &view->error);
	warn_if_early(view->session);
	if (view->session)
		view->threads = filter_threads(view->filter, view->session, fallback, &view->error);
	return view->threads;
}

bool view_open_or_counts(struct view *view, enum filter_default fallback)
{
	const struct filter *filter = view->filter;
	g_autoptr(sqlite3_stmt) query = NULL;

	if (view_open(view, fallback) || !view->session || session_threads(view->session)->len ||
	    filter_chooses_threads(filter) || filter_has_window(filter) ||
	    (filter->function && !filter->functions))
		return view->threads;
	query = session_query(view->session, "SELECT 1 FROM functions", "");
	if (!session_next(view->session, query))
		return false;
	g_clear_error(&view->error);
	view->threads = g_ptr_array_new();
	return true;
}

int session_failed(const struct command *command, const GError *error)
{
	if (g_error_matches(error, BACKTRAIL_ERROR, EINVAL))
		return command_misused(command, "%s", error->message);
	return command_failed(error);
}

int view_end(struct view *view)
{
	if (view->session && view->session->error) {
		g_clear_error(&view->error);
		session_check(view->session, &view->error);
	}
	fflush(stdout);
	if (!view->error)
		return EXIT_SUCCESS;
	return view->session ? command_failed(view->error)
			     : session_failed(view->command, view->error);
}

int view_end_rows(struct view *view)
{
	if (view->command->json)
		json_stream_end(&view->rows);
	else
		view_say_notes(view);
	return view_end(view);
}

bool view_folds_kernel(const struct view *view, bool kernel_option)
{
	return !kernel_option &&
	       !filter_names_kernel(view->filter, view->session, view_thread(view, 0));
}

void view_say_thread(const struct view *view, unsigned index)
{
	g_autofree char *name = thread_describe(view_thread(view, index));

	if (index)
		putchar('\n');
	say(STYLE_BOLD, "%s\n", name);
}

void view_say_scope(const struct view *view)
{
	if (view->threads->len == 1)
		view_say_thread(view, 0);
	else
		say(STYLE_BOLD, "%u threads\n", view->threads->len);
}

/* Trace may hold a small part of what the reader takes the answer to cover. */
static void say_longer_reach(const struct view *view)
{
	const struct filter *filter = view->filter;
	const struct source_reach *samples = &view->session->reach[SOURCE_SAMPLES];
	int64_t from_ns = TIME_MAX;
	bool has_samples = false;

	if (view_is_sampled(view) || filter->asked_source ||
	    !(filter->usable_sources & SOURCE_BIT(SOURCE_SAMPLES)))
		return;
	for (unsigned i = 0; i < view->threads->len; i++) {
		from_ns = MIN(from_ns, view_thread(view, i)->from_ns);
		has_samples |= view_thread(view, i)->samples > 0;
	}
	if (has_samples && from_ns != NO_TIME && from_ns > MAX(filter->since_ns, samples->from_ns))
		say(STYLE_DIM,
		    "This is from trace, which begins at %s; `--source samples` reaches back to %s.\n",
		    format_time(from_ns).text, format_time(samples->from_ns).text);
}

/* The last samples of a thread that sleeps are easily taken for what it did at the trigger. */
static void say_what_samples_lack(const struct view *view)
{
	const struct session_thread *thread = view->threads->len == 1 ? view_thread(view, 0) : NULL;
	const int64_t began_ns = view->session->trigger.began_ns;
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(view->session, thread);

	if (!thread || !view_is_sampled(view) || view->filter->until_ns < 0)
		return;
	if (recorded_stack_is_asleep(stack) && stack->since_ns < 0)
		say(STYLE_ALERT,
		    "It had been waiting since %s, which samples do not show; `stack` says where.\n",
		    format_time(stack->since_ns).text);
	if (thread == triggering_thread(view->session) && began_ns != NO_TIME &&
	    view->filter->since_ns < began_ns)
		say(STYLE_DIM,
		    "The slow call began at %s; `--since` leaves out what came before.\n",
		    format_time(began_ns).text);
}

void view_say_notes(const struct view *view)
{
	const struct filter *filter = view->filter;
	const char *caveat = times_caveat(view->session, filter->source);
	unsigned others = filter_count_threads(filter, view->session) - view->threads->len;

	if (caveat && (!filter->spans_sources || view->session->best_source == filter->source))
		say(STYLE_DIM, "%s\n", caveat);
	if (!filter->spans_sources) {
		say_longer_reach(view);
		say_what_samples_lack(view);
	}
	if (others && !filter_chooses_threads(filter) && !filter->function)
		say(STYLE_DIM, "%u other %s too: use --tid, --comm or --all-threads.\n", others,
		    others == 1 ? "thread ran" : "threads ran");
}

void say_paragraph(enum style style, const char *text)
{
	putchar('\n');
	while (*text) {
		const char *space =
			strlen(text) > LINE_WIDTH ? memrchr(text, ' ', LINE_WIDTH) : NULL;
		int length = (int)(space ? (size_t)(space - text) : strlen(text));

		say(style, "%.*s\n", length, text);
		text += length + !!space;
	}
}

#define GAP_COUNT "what ran in %s %s; `backtrail show` gives the reasons"

void say_gap_count(uint64_t gaps)
{
	if (gaps)
		say(STYLE_ALERT, "Not counted: " GAP_COUNT ".\n", format_count(gaps).text,
		    gaps == 1 ? "gap" : "gaps");
}

void warn_gap_count(uint64_t gaps)
{
	if (gaps)
		log_warning("not counted: " GAP_COUNT, format_count(gaps).text,
			    gaps == 1 ? "gap" : "gaps");
}

bool warn_if_no_store(const struct command *command, const struct store *store)
{
	const char *given = command->store ?: g_getenv("BACKTRAIL_STORE");

	if (!given || !*given || g_file_test(store->path, G_FILE_TEST_EXISTS))
		return false;
	log_warning("the store %s does not exist", store->path);
	return true;
}

json_object *view_row(const struct session_thread *thread)
{
	json_object *row = json_object_new_object();

	thread_to_json(row, thread);
	return row;
}

int64_t default_time(const struct session *session, const struct session_thread *thread)
{
	int64_t event_ns = session->trigger.event_ns;

	return event_ns != NO_TIME && thread->from_ns != NO_TIME && thread->from_ns <= event_ns
		       ? event_ns
		       : TIME_MAX;
}

void table_indented(struct table *table, int64_t level, const char *text)
{
	if (level > MAX_INDENT)
		table_cell(table, "%*s[%" PRId64 "] %s", 2 * MAX_INDENT, "", level, text);
	else
		table_cell(table, "%*s%s", 2 * (int)MAX(level, 0), "", text);
}
