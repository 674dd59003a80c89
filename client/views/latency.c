#include <stdlib.h>

#include "client/support/verbs.h"
#include "client/views/explain.h"
#include "client/views/slow_call.h"

#define NO_CALL INT64_MIN
#define DEFAULT_LINES 5

struct latency_request {
	char *by;
	int lines;
	gint64 call;
	gboolean explain, kernel;
	struct fired_call *fired; /* if the session's rule fired for a call of the function */
};

static void add_row(struct table *table, struct session *session, const struct timed_call *sample)
{
	struct call call;
	const struct session_thread *thread = sample_read(session, sample, &call);
	g_autofree char *name =
		thread ? call_describe(session, call.function_id, NULL, call.flags) : NULL;

	if (!thread)
		return;
	table_row(table, STYLE_PLAIN);
	table_id(table, sample->number);
	table_id(table, thread->tid);
	if (session->has_times) {
		table_text(table, format_time(call.start_ns).text);
		table_text(table, format_duration(call_duration(&call)).text);
		table_text(table, format_duration(call_on_cpu(&call)).text);
	}
	table_text(table, format_count(call.instructions).text);
	table_text(table, name);
}

static void report_slowest(struct session *session, const GArray *slowest, json_object *json)
{
	AUTO(table)
	struct table *table = table_with_columns(
		session->has_times ? ">CALL|>TID|>START|>DURATION|>ON CPU|>INSTRUCTIONS|FUNCTION"
				   : ">CALL|>TID|>INSTRUCTIONS|FUNCTION");
	json_object *rows = json ? json_set_array(json, "slowest") : NULL;

	if (!json)
		say(STYLE_BOLD, "\nSlowest\n");
	for (unsigned i = 0; i < slowest->len; i++) {
		const struct timed_call *sample = &g_array_index(slowest, struct timed_call, i);

		if (rows)
			sample_to_json(json_append_object(rows), session, sample);
		else
			add_row(table, session, sample);
	}
}

static void report_heading(const struct view *view, const struct distribution *distribution,
			   json_object *json)
{
	unsigned whole = distribution->whole->len, partial = distribution->partial->len;

	if (json) {
		json_set_text(json, "function", view->filter->function);
		json_set_text(json, "measure",
			      distribution->by_time ? "duration_ns" : "instructions");
		json_set_count(json, "calls", whole);
		json_set_count(json, "partial_calls", partial + distribution->parked);
		json_set_count(json, "parked_calls", distribution->parked);
		json_set_count(json, "resumed_pieces", distribution->resumed);
		json_set_count(json, "gaps", distribution->gaps);
		return;
	}
	view_say_scope(view);
	say(STYLE_PLAIN, "%s: %s of %s whole %s", view->filter->function,
	    distribution->by_time ? "durations" : "instructions", format_count(whole).text,
	    whole == 1 ? "call" : "calls");
	if (partial)
		say(STYLE_PLAIN, "; %s more traced in part", format_count(partial).text);
	putchar('\n');
	if (distribution->parked || distribution->resumed)
		say(STYLE_ALERT,
		    "Left out, since the trace cannot tell which belong together: calls that were parked (%s), and pieces in which such calls went on (%s)\n",
		    format_count(distribution->parked).text,
		    format_count(distribution->resumed).text);
}

static const struct timed_call *find_number(const GArray *samples, int64_t number)
{
	for (unsigned i = 0; i < samples->len; i++)
		if (g_array_index(samples, struct timed_call, i).number == number)
			return &g_array_index(samples, struct timed_call, i);
	return NULL;
}

static const struct timed_call *find_id(const struct distribution *distribution, int64_t id)
{
	const GArray *const sets[] = { distribution->partial, distribution->whole };

	for (size_t set = 0; set < G_N_ELEMENTS(sets); set++)
		for (unsigned i = sets[set]->len; i-- > 0;)
			if (g_array_index(sets[set], struct timed_call, i).id == id)
				return &g_array_index(sets[set], struct timed_call, i);
	return NULL;
}

static uint32_t function_of(struct session *session, const struct timed_call *sample)
{
	struct call call;

	return call_get(session, sample->id, &call) ? call.function_id : 0;
}

/* The median, or the next faster one that is another call of the same function. */
static const struct timed_call *choose_typical(struct session *session,
					       const struct distribution *distribution,
					       const struct timed_call *slow)
{
	const struct timed_call *median = distribution_percentile(distribution, 500);
	const struct timed_call *first = distribution_percentile(distribution, 0);
	const int64_t tries = 64;

	for (int64_t i = 0; median && i < tries && i <= median - first; i++)
		if (median[-i].id != slow->id &&
		    function_of(session, &median[-i]) == function_of(session, slow))
			return &median[-i];
	return NULL;
}

/* Its explanation has the keys of any other, so that a script can read either. */
static void report_fired_call(const struct latency_request *request, json_object *json)
{
	const struct fired_call *fired = request->fired;
	const bool explains = request->explain && request->call == NO_CALL;
	const bool stands_alone = explains && !fired->entry_is_traced;
	g_autofree char *summary = fired_call_summary(fired);
	json_object *explanation;

	if (!json) {
		if (stands_alone)
			say_paragraph(STYLE_BOLD, summary);
		else if (!fired->entry_is_traced)
			say(STYLE_ALERT,
			    "\nThe entry of the call that fired the rule is not traced. It took %s%s; --explain accounts for it.\n",
			    fired->has_ended ? "" : "at least ",
			    format_duration(fired->until_ns - fired->from_ns).text);
		if (explains)
			fired_call_print_parts(fired);
		return;
	}
	fired_call_to_json(json_set_object(json, "slow_call"), fired);
	if (!stands_alone)
		return;
	explanation = json_set_object(json, "explanation");
	json_set_text(explanation, "summary", summary);
	fired_call_to_json(json_set_object(explanation, "slow"), fired);
	json_set(explanation, "typical", NULL);
	json_set(explanation, "off_cpu_ns", NULL);
	for (const char *const *key = (const char *const[]){ "extra", "only_in_slow",
							     "only_in_typical", "off_cpu", NULL };
	     *key; key++)
		json_set_array(explanation, *key);
}

/* No call of the function is in the trace, if there is any trace. */
static int report_untraced(struct view *view, const struct latency_request *request)
{
	const struct session_thread *thread = request->fired->thread;
	g_autofree char *name = thread ? thread_describe(thread) : NULL;
	json_object *json = view->command->json ? json_object_new_object() : NULL;

	g_clear_error(&view->error);
	terminal_begin(view->command);
	if (json) {
		json_set_text(json, "function", view->filter->function);
		json_set_text(json, "measure", "duration_ns");
		for (const char *const *key =
			     (const char *const[]){ "calls", "partial_calls", "parked_calls",
						    "resumed_pieces", "gaps", NULL };
		     *key; key++)
			json_set_count(json, *key, 0);
		json_set_object(json, "percentiles");
		json_set_array(json, "histogram");
		json_set_array(json, "slowest");
	} else {
		if (name)
			say(STYLE_BOLD, "%s\n", name);
		say(STYLE_PLAIN,
		    "%s: no call is in the trace, so there is no typical one to compare with\n",
		    view->filter->function);
	}
	report_fired_call(request, json);
	if (json)
		json_print(stdout, json);
	return view_end(view);
}

static void report(struct view *view, const struct latency_request *request,
		   const struct distribution *distribution)
{
	g_autoptr(GArray) slowest = distribution_slowest(distribution, (unsigned)request->lines);
	const struct timed_call *slow = slowest->len ? (struct timed_call *)slowest->data : NULL;
	json_object *json;

	if (request->fired && request->fired->entry_is_traced)
		slow = find_id(distribution, request->fired->call_id) ?: slow;
	if (request->call >= 0)
		slow = find_number(distribution->whole, request->call)
			       ?: find_number(distribution->partial, request->call);
	if (!slow && (request->call >= 0 || !(distribution->parked + distribution->resumed))) {
		set_error(&view->error, 0, "no call of %s matches", view->filter->function);
		return;
	}
	terminal_begin(view->command);
	json = view->command->json ? json_object_new_object() : NULL;
	report_heading(view, distribution, json);
	distribution_report(distribution, json);
	if (slow || json)
		report_slowest(view->session, slowest, json);
	if (request->call >= 0 ||
	    (slow && request->explain && (!request->fired || request->fired->entry_is_traced)))
		explain(view->session, distribution, slow,
			choose_typical(view->session, distribution, slow),
			view_folds_kernel(view, request->kernel), json);
	if (request->fired)
		report_fired_call(request, json);
	if (json) {
		json_print(stdout, json);
		return;
	}
	if (distribution->gaps)
		putchar('\n');
	say_gap_count(distribution->gaps);
	view_say_notes(view);
}

/* One call says nothing of what is usual, so the other threads' calls then count too. */
static struct distribution *read_calls(struct view *view, bool by_time)
{
	AUTO(distribution) struct distribution *distribution = distribution_read(view, by_time);

	if (distribution->whole->len > 1)
		return g_steal_pointer(&distribution);
	g_ptr_array_unref(view->threads);
	view->threads =
		filter_threads(view->filter, view->session, FILTER_ALL_THREADS, &view->error);
	return view->threads ? distribution_read(view, by_time) : NULL;
}

static struct fired_call *find_fired_call(struct view *view)
{
	const struct filter *filter = view->filter;
	AUTO(fired_call) struct fired_call *fired = fired_call_find(view->session);

	if (!fired || !fired_call_is_of(fired, filter->function) || filter->cpus ||
	    filter->since_ns > fired->until_ns || filter->until_ns < fired->from_ns)
		return NULL;
	if (fired->thread ? !filter_takes_pid(filter, fired->thread->pid) ||
				    !filter_takes_tid(filter, fired->thread->tid) ||
				    !filter_takes_name(filter, fired->thread)
			  : filter_chooses_threads(filter))
		return NULL;
	return g_steal_pointer(&fired);
}

/* The view may also have failed for a reason that says nothing of the trace. */
static bool lacks_traced_calls(const struct view *view)
{
	return view->session->best_source != SOURCE_TRACE ||
	       (view->threads ? view_is_sampled(view)
			      : g_error_matches(view->error, BACKTRAIL_ERROR, ENOENT));
}

static int run(struct view *view, struct latency_request *request)
{
	bool by_time = g_strcmp0(request->by, "time") == 0;
	AUTO(distribution) struct distribution *distribution = NULL;

	if (request->by && !by_time && g_strcmp0(request->by, "instructions") != 0)
		return command_misused(view->command, "--by takes time or instructions");
	if (request->lines < 1)
		return command_misused(view->command, "--lines must be at least 1");
	if (request->call < 0 && request->call != NO_CALL)
		return command_misused(view->command, "--call takes a number from 0 on");
	if (!view->filter->function == (view->command->argc < 3))
		return command_misused(view->command, "expected SESSION and one FUNCTION");
	view->filter->function = view->filter->function ?: g_strdup(view->command->argv[2]);
	view->filter->usable_sources = SOURCE_BIT(SOURCE_TRACE);
	view_open(view, FILTER_TRIGGER_OR_ALL);
	request->fired = view->session ? find_fired_call(view) : NULL;
	if (request->fired && request->call == NO_CALL && lacks_traced_calls(view))
		return report_untraced(view, request);
	if (view->session && view->session->best_source == SOURCE_SAMPLES) {
		g_clear_error(&view->error);
		session_check_exact(view->session, &view->error);
	}
	if (!view->session || view->error)
		return view_end(view);
	if (by_time && !view->session->has_times)
		set_error(&view->error, 0, "the trace has no times; use --by instructions");
	else
		distribution = read_calls(view, request->by ? by_time : view->session->has_times);
	if (distribution && !view->session->error)
		report(view, request, distribution);
	return view_end(view);
}

int verb_latency(struct command *command)
{
	struct latency_request request = { .lines = DEFAULT_LINES, .call = NO_CALL };
	const GOptionEntry options[] = {
		{ "explain", 0, 0, G_OPTION_ARG_NONE, &request.explain,
		  "Set the slowest call beside a typical one", NULL },
		{ "call", 0, 0, G_OPTION_ARG_INT64, &request.call,
		  "Explain the call of this number instead", "N" },
		{ "by", 0, 0, G_OPTION_ARG_FILENAME, &request.by,
		  "What to measure (default: time, if the trace has it)", "time|instructions" },
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &request.lines,
		  "List this many of the slowest (default: 5)", "N" },
		KERNEL_OPTION(&request.kernel),
		{ 0 },
	};
	AUTO_VIEW struct view view = { 0 };
	int status = view_parse(&view, command, options, 2) ? run(&view, &request) : EXIT_USAGE;

	fired_call_free(request.fired);
	g_free(request.by);
	return status;
}
