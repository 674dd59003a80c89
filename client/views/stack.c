#include <limits.h>
#include <stdlib.h>

#include "client/support/backtrace.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/views/sampled.h"

/* Go back to the entry of the last call that the filter takes. Returns false if there is none. */
static bool rewind_to_match(const struct view *view, const struct session_thread *thread,
			    struct moment *moment)
{
	struct call_query query = call_query_ids(thread->first_call_id, moment->next_call_id - 1);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	query.backward = true;
	query.functions = view->filter->functions;
	cursor = call_cursor_open(view->session, query);
	while ((call = call_cursor_next(&cursor)) && !filter_takes_cpu(view->filter, call->cpu))
		;
	if (!call || (filter_has_window(view->filter) && call_end(call) < view->filter->since_ns))
		return false;
	*moment = (struct moment){ call->start_ns, call->start_instruction, cursor.id + 1,
				   cursor.id };
	return true;
}

static void print_stack(struct view *view, unsigned index, int64_t ns, bool fold_kernel)
{
	const struct session_thread *thread = view_thread(view, index);
	struct moment moment = moment_at(view->session, thread, ns);
	bool rewinds = view->filter->functions || view->filter->cpus;
	g_autoptr(GArray) frames = NULL;

	if (rewinds && !rewind_to_match(view, thread, &moment))
		moment = moment_at(view->session, thread, TIME_MIN);
	frames = backtrace_at(view->session, thread, moment, fold_kernel);
	if (!view->command->json) {
		g_autofree char *when = backtrace_when(view->session, thread, ns);

		view_say_thread(view, index);
		say(STYLE_DIM, "Stack %s:\n", rewinds ? "at the last call that matches" : when);
		backtrace_print(view->session, frames, UINT_MAX);
		return;
	}
	for (unsigned i = 0; i < frames->len; i++) {
		json_object *row = view_row(thread);

		backtrace_frame_to_json(row, view->session,
					&g_array_index(frames, struct backtrace_frame, i));
		json_stream_add(&view->rows, row);
	}
}

static bool check_time(struct view *view, int64_t ns)
{
	int64_t first = TIME_MAX;

	if (!view->session->has_times)
		return fail(&view->error, "the trace has no times for --at to choose by");
	for (unsigned i = 0; i < view->threads->len; i++)
		first = MIN(first, view_thread(view, i)->from_ns);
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
	AUTO_VIEW struct view view = { 0 };
	int64_t ns;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	ns = view.filter->until_ns;
	if (at && !parse_time(at, &ns, &view.error))
		return command_misused(command, "--at: %s", view.error->message);
	if (!view_open(&view, FILTER_ONE_THREAD) || (at && !check_time(&view, ns)))
		return view_end(&view);
	terminal_begin(command);
	if (view_is_sampled(&view))
		return sampled_stack(&view, ns);
	for (unsigned i = 0; i < view.threads->len; i++)
		print_stack(&view, i,
			    ns == TIME_MAX ? default_time(view.session, view_thread(&view, i)) : ns,
			    view_folds_kernel(&view, kernel));
	return view_end_rows(&view);
}
