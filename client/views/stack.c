#include <limits.h>
#include <stdlib.h>

#include "client/support/shown_stack.h"
#include "client/support/verbs.h"
#include "client/support/view.h"

static void print_frames(const struct shown_stack *stack)
{
	if (!stack->when) {
		say(STYLE_ALERT, "Its stack is not known%s%s.\n",
		    stack->recorded && stack->recorded->missing ? ": " : "",
		    stack->recorded ? stack->recorded->missing ?: "" : "");
		return;
	}
	say(STYLE_DIM, "Stack %s:\n", stack->when);
	shown_stack_print(stack, UINT_MAX);
}

static void print_stack(struct view *view, unsigned index, const struct stack_question *question)
{
	const struct filter *filter = view->filter;
	const bool is_default = question->ns == TIME_MAX && !filter->functions && !filter->cpus &&
				!filter->asked_source;
	AUTO(shown_stack)
	struct shown_stack *stack = shown_stack_find(question, view_thread(view, index));
	AUTO(shown_stack)
	struct shown_stack *later =
		is_default ? shown_stack_taken_later(stack, question->fold_kernel) : NULL;

	if (!view->command->json) {
		view_say_thread(view, index);
		print_frames(stack);
		if (later)
			print_frames(later);
		return;
	}
	for (unsigned i = 0; i < stack->frames->len; i++) {
		json_object *row = view_row(stack->thread);

		shown_frame_to_json(row, stack, i);
		json_stream_add(&view->rows, row);
	}
}

/* When the first source that the view may use begins to tell of the thread. */
static int64_t first_seen(const struct view *view, const struct session_thread *thread)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		view->session,
		"SELECT min(ns) FROM (SELECT min(at_ns) AS ns FROM sample_rows WHERE thread_id = ?1"
		" UNION ALL SELECT min(from_ns) FROM wait_rows WHERE thread_id = ?1"
		" UNION ALL SELECT since_ns FROM thread_stacks WHERE thread_id = ?1)",
		"l", thread->id);
	const int64_t ns =
		session_next(view->session, query) ? sql_int64(query, 0, TIME_MAX) : TIME_MAX;

	return MIN(thread->from_ns,
		   view->filter->asked_source && !view_is_sampled(view) ? TIME_MAX : ns);
}

static bool check_time(struct view *view, int64_t ns)
{
	int64_t first = TIME_MAX;

	if (!view->session->has_times)
		return fail(&view->error, "the trace has no times for --at to choose by");
	for (unsigned i = 0; i < view->threads->len; i++)
		first = MIN(first, first_seen(view, view_thread(view, i)));
	return ns >= first || fail(&view->error, "the thread's trace begins later, at %s",
				   format_time(first).text);
}

int verb_stack(struct command *command)
{
	g_autofree char *at = NULL;
	gboolean kernel = false;
	const GOptionEntry options[] = {
		{ "at", 0, 0, G_OPTION_ARG_FILENAME, &at,
		  "At this time (default: the trigger, else the end of the trace)", "TIME" },
		KERNEL_OPTION(&kernel),
		{ 0 },
	};
	AUTO_VIEW struct view view = { .takes_early = true };
	int64_t ns;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	filter_span_sources(view.filter);
	ns = view.filter->until_ns;
	if (at && !parse_time(at, &ns, &view.error))
		return command_misused(command, "--at: %s", view.error->message);
	if (!view_open(&view, FILTER_ONE_THREAD) || (at && !check_time(&view, ns)))
		return view_end(&view);
	terminal_begin(command);
	for (unsigned i = 0; i < view.threads->len; i++)
		print_stack(&view, i,
			    &(struct stack_question){ view.session, view.filter, ns,
						      view_folds_kernel(&view, kernel),
						      .rewinds = true });
	return view_end_rows(&view);
}
