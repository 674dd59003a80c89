#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/support/verbs.h"
#include "client/views/comparison.h"

#define DEFAULT_LINES 10

struct diff {
	struct view views[N_SIDES];
	struct named_profile profiles[N_SIDES];
	struct comparison comparison;
};

static void diff_clear(struct diff *diff)
{
	for (int side = SIDE_A; side < N_SIDES; side++) {
		named_profile_clear(&diff->profiles[side]);
		view_clear(&diff->views[side]);
	}
}

static struct session_name name_of(const struct view *view)
{
	return session_name(view->session->store, view->session->id);
}

static bool choose_threads(struct view *view)
{
	g_clear_pointer(&view->threads, g_ptr_array_unref);
	view->threads = filter_threads(
		view->filter, view->session,
		view->filter->function ? FILTER_ALL_THREADS : FILTER_TRIGGER_OR_ALL, &view->error);
	if (view->error && !strstr(view->error->message, name_of(view).text))
		g_prefix_error(&view->error, "%s: ", name_of(view).text);
	return !view->error;
}

/* Trace is set only beside trace. Returns the view that failed, or NULL. */
static struct view *open_sides(struct diff *diff)
{
	struct view *a = &diff->views[SIDE_A], *b = &diff->views[SIDE_B], *traced;

	*b = (struct view){ a->command, .filter = filter_copy(a->filter) };
	for (int side = SIDE_A; side < N_SIDES; side++) {
		struct view *view = &diff->views[side];

		view->session =
			session_open(a->command->store, a->command->argv[1 + side], &view->error);
		if (!view->session || !choose_threads(view))
			return view;
	}
	if (a->filter->source == b->filter->source)
		return NULL;
	traced = view_is_sampled(a) ? b : a;
	traced->filter->asked_source = source_kind_name(SOURCE_SAMPLES);
	if (choose_threads(traced))
		return NULL;
	g_prefix_error(&traced->error,
		       "%s has only samples of this, and trace cannot be set beside those; ",
		       name_of(traced == a ? b : a).text);
	return traced;
}

static bool has_measured_times(const struct view *view)
{
	return g_strcmp0(view->session->time_source, "counter") == 0;
}

/* Returns the view that failed, or NULL. */
static struct view *measure_sides(struct diff *diff, const char *weight, bool kernel)
{
	const struct view *first = &diff->views[SIDE_A];
	struct comparison *comparison = &diff->comparison;

	comparison->profiles = diff->profiles;
	comparison->basis = view_is_sampled(first)    ? SHARE_OF_SAMPLES
			    : first->filter->function ? PER_ROOT_CALL
						      : PER_CALL;
	comparison->by_time = weight ? strcmp(weight, "time") == 0
				     : !view_is_sampled(first) && has_measured_times(first) &&
					       has_measured_times(&diff->views[SIDE_B]);
	for (int side = SIDE_A; side < N_SIDES; side++) {
		struct view *view = &diff->views[side];
		struct named_profile *profile = &diff->profiles[side];

		named_profile_measure(profile, view, view_folds_kernel(view, kernel));
		if (weight && view_is_sampled(view))
			set_error(&view->error, 0,
				  "--weight needs trace, and this is from samples");
		else if (comparison->by_time && !view->session->has_times)
			set_error(&view->error, 0, "%s has no times to weigh by",
				  name_of(view).text);
		else if (comparison->by_time && view->session->has_only_ticks &&
			 !diff->views[!side].session->has_only_ticks)
			set_error(
				&view->error, 0,
				"the times of %s are ticks of an unknown rate, and the other's are not",
				name_of(view).text);
		else if (comparison->basis == PER_ROOT_CALL && !profile->roots)
			set_error(
				&view->error, 0,
				"the trace of %s has no call of %s from entry to exit; `--source samples` needs none",
				name_of(view).text, view->filter->function);
		else if (!profile->weight)
			set_error(&view->error, 0,
				  "nothing that matches is known to have run in %s",
				  name_of(view).text);
		if (view->error || view->session->error)
			return view;
	}
	return NULL;
}

static const char *unit_name(const struct diff *diff)
{
	if (diff->comparison.basis == SHARE_OF_SAMPLES)
		return "share";
	if (!diff->comparison.by_time)
		return "instructions";
	return diff->views[SIDE_A].session->has_only_ticks ? "ticks" : "ns";
}

static void side_to_json(json_object *object, const struct diff *diff, int side)
{
	const struct view *view = &diff->views[side];
	const struct named_profile *profile = &diff->profiles[side];
	json_object *threads = json_set_array(object, "threads");

	json_set_int(object, "id", view->session->id);
	json_set_text(object, "bundle", view->session->store->bundle);
	for (unsigned i = 0; i < view->threads->len; i++)
		thread_to_json(json_append_object(threads), view_thread(view, i));
	json_set_count(object, view_is_sampled(view) ? "samples" : "instructions", profile->weight);
	json_set_count(object, "gaps", profile->gaps);
	if (diff->comparison.basis == PER_ROOT_CALL) {
		json_set_count(object, "calls", profile->roots);
		json_set_count(object, "partial_calls", profile->partial_roots);
		json_set_count(object, "longest_partial",
			       diff->comparison.by_time
				       ? (uint64_t)profile->longest_partial_root.ns
				       : profile->longest_partial_root.instructions);
	}
}

static json_object *cost_to_json(const struct comparison *comparison,
				 const struct compared_side *side)
{
	json_object *object = side->totals ? json_object_new_object() : NULL;

	if (!object)
		return NULL;
	if (comparison->basis == SHARE_OF_SAMPLES)
		json_set_count(object, "samples", side->totals->instructions);
	else
		json_set_count(object, "calls", side->totals->calls);
	json_set(object, "cost", json_real(side->cost));
	json_set_bool(object, "partial", side->is_partial);
	json_set(object, "self_cost", json_real(side->self_cost));
	return object;
}

static void print_json(const struct diff *diff, const GArray *functions)
{
	static const char *const verdicts[] = { "more", "new", "gone", "less", "same", "unknown" };
	json_object *result = json_object_new_object(), *rows;

	json_set_text(result, "source", source_kind_name(diff->views[SIDE_A].filter->source));
	json_set_text(result, "unit", unit_name(diff));
	json_set_text(result, "function", diff->views[SIDE_A].filter->function);
	side_to_json(json_set_object(result, "a"), diff, SIDE_A);
	side_to_json(json_set_object(result, "b"), diff, SIDE_B);
	rows = json_set_array(result, "functions");
	for (unsigned i = 0; i < functions->len; i++) {
		const struct compared_function *function =
			&g_array_index(functions, struct compared_function, i);
		json_object *row = json_append_object(rows);

		json_set_text(row, "function", function->name);
		json_set_text(row, "change", verdicts[function->verdict]);
		json_set(row, "a", cost_to_json(&diff->comparison, &function->sides[SIDE_A]));
		json_set(row, "b", cost_to_json(&diff->comparison, &function->sides[SIDE_B]));
	}
	json_print(stdout, result);
}

static void say_side(const struct diff *diff, int side)
{
	const struct view *view = &diff->views[side];
	const struct named_profile *profile = &diff->profiles[side];
	g_autofree char *who = view->threads->len == 1
				       ? thread_describe(view_thread(view, 0))
				       : g_strdup_printf("%u threads", view->threads->len);
	g_autoptr(GString) extent = g_string_new(NULL);

	if (diff->comparison.basis == PER_ROOT_CALL)
		g_string_printf(extent, "%s whole %s", format_count(profile->roots).text,
				profile->roots == 1 ? "call" : "calls");
	else
		g_string_printf(extent, "%s %s", format_count(profile->weight).text,
				view_is_sampled(view) ? "samples" : "instructions");
	say(STYLE_BOLD, "%c: %s, %s: %s\n", 'A' + side, name_of(view).text, who, extent->str);
	if (profile->partial_roots)
		say(STYLE_ALERT,
		    "   Left out: %s that the trace has only a part of; the longest part has %s%s.\n",
		    format_count(profile->partial_roots).text,
		    diff->comparison.by_time
			    ? format_duration(profile->longest_partial_root.ns).text
			    : format_count(profile->longest_partial_root.instructions).text,
		    diff->comparison.by_time ? "" : " instructions");
	if (profile->gaps)
		say(STYLE_ALERT, "   Not counted: what ran in %s %s.\n",
		    format_count(profile->gaps).text, profile->gaps == 1 ? "gap" : "gaps");
	if (diff->comparison.by_time && times_caveat(view->session, SOURCE_TRACE))
		say(STYLE_DIM, "   %s\n", times_caveat(view->session, SOURCE_TRACE));
}

static void say_basis(const struct diff *diff)
{
	const struct comparison *comparison = &diff->comparison;
	const char *function = diff->views[SIDE_A].filter->function;
	const char *measure = comparison->by_time ? "time" : "instructions";

	if (comparison->basis == PER_CALL)
		say(STYLE_DIM, "A and B are the %s of a mean whole call, with its callees.\n",
		    measure);
	else if (comparison->basis == PER_ROOT_CALL)
		say(STYLE_DIM,
		    "A and B are each function's %s, with its callees, in a mean call of %s.\n",
		    measure, function);
	else
		say(STYLE_DIM,
		    "A and B are each function's share of the samples%s%s, with its callees.\n",
		    function ? " in " : "", function ?: "");
	say(STYLE_DIM, "SELF is the change without them.\n");
}

/* Means below this keep a fraction. */
#define SMALL_MEAN 100

static void add_mean(struct table *table, const char *sign, double mean)
{
	if (mean < SMALL_MEAN)
		table_cell(table, "%s%.3g", sign, mean);
	else
		table_cell(table, "%s%s", sign,
			   format_count((uint64_t)MIN(mean + 0.5, 0x1p63)).text);
}

static void add_cost(struct table *table, const struct comparison *comparison, double cost,
		     bool is_change)
{
	const char *sign = cost < 0 ? "-" : is_change && cost > 0 ? "+" : "";

	if (isnan(cost))
		table_text(table, NULL);
	else if (comparison->basis == SHARE_OF_SAMPLES)
		table_cell(table, "%s%.1f%%", sign, 100 * ABS(cost));
	else if (comparison->by_time)
		table_cell(table, "%s%s", sign,
			   format_duration((int64_t)MIN(ABS(cost) + 0.5, 0x1p62)).text);
	else
		add_mean(table, sign, ABS(cost));
}

static void add_row(struct table *table, const struct comparison *comparison,
		    const struct compared_function *function)
{
	const struct compared_side *a = &function->sides[SIDE_A], *b = &function->sides[SIDE_B];

	table_row(table, STYLE_PLAIN);
	add_cost(table, comparison, a->totals ? a->cost : NAN, false);
	add_cost(table, comparison, b->totals ? b->cost : NAN, false);
	add_cost(table, comparison, b->cost - a->cost, true);
	add_cost(table, comparison, b->self_cost - a->self_cost, true);
	for (const struct compared_side *side = a; side <= b; side++)
		if (!side->totals)
			table_text(table, NULL);
		else
			add_mean(table, "",
				 comparison->basis == SHARE_OF_SAMPLES
					 ? (double)side->totals->instructions
					 : side->calls);
	table_cell(table, "%s%s", function->name,
		   b->is_partial   ? " (in B, a part of one call: it took at least that)"
		   : a->is_partial ? " (in A, a part of one call: it took at least that)"
				   : "");
}

/* Returns how many functions have @verdict. */
static unsigned print_section(const struct comparison *comparison, const GArray *functions,
			      enum change_verdict verdict, unsigned lines)
{
	static const char *const headings[][VERDICT_SAME] = {
		{ "Slower in B", "New: seen only in B", "Gone: seen only in A", "Faster in B" },
		{ "A larger share in B", "New: sampled only in B", "Gone: sampled only in A",
		  "A smaller share in B" },
	};
	const bool is_sampled = comparison->basis == SHARE_OF_SAMPLES;
	struct table *table =
		table_with_columns(is_sampled ? ">A|>B|>CHANGE|>SELF|>SAMPLES A|>SAMPLES B|FUNCTION"
					      : ">A|>B|>CHANGE|>SELF|>CALLS A|>CALLS B|FUNCTION");
	unsigned count = 0;

	for (unsigned i = 0; i < functions->len; i++) {
		const struct compared_function *function =
			&g_array_index(functions, struct compared_function, i);

		if (function->verdict != verdict || count++ >= lines)
			continue;
		if (count == 1)
			say(STYLE_BOLD, "\n%s\n", headings[is_sampled][verdict]);
		add_row(table, comparison, function);
	}
	table_free(table);
	if (count > lines)
		say(STYLE_DIM, "... and %u more\n", count - lines);
	return count;
}

static unsigned count_verdicts(const GArray *functions, enum change_verdict verdict)
{
	unsigned count = 0;

	for (unsigned i = 0; i < functions->len; i++)
		count += g_array_index(functions, struct compared_function, i).verdict == verdict;
	return count;
}

static void print_text(const struct diff *diff, const GArray *functions, unsigned lines)
{
	const unsigned unknown = count_verdicts(functions, VERDICT_UNKNOWN);

	say_side(diff, SIDE_A);
	say_side(diff, SIDE_B);
	say_basis(diff);
	for (enum change_verdict verdict = VERDICT_SLOWER; verdict < VERDICT_SAME; verdict++)
		print_section(&diff->comparison, functions, verdict, lines);
	say(STYLE_PLAIN, "\nWithin 10%%: %u of %u functions.\n",
	    count_verdicts(functions, VERDICT_SAME), functions->len);
	if (unknown)
		say(STYLE_DIM, "Not compared: %u, with %s.\n", unknown,
		    diff->comparison.basis == SHARE_OF_SAMPLES
			    ? "too few samples to tell"
			    : "no whole call on one side or both");
}

int verb_diff(struct command *command)
{
	g_autofree char *weight = NULL;
	int lines = DEFAULT_LINES;
	gboolean kernel = false;
	const GOptionEntry options[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &lines,
		  "Show this many functions of each kind (default: 10)", "N" },
		{ "weight", 0, 0, G_OPTION_ARG_FILENAME, &weight,
		  "What trace is compared by (default: time, if both have measured it)",
		  "instructions|time" },
		KERNEL_OPTION(&kernel),
		{ 0 },
	};
	__attribute__((cleanup(diff_clear))) struct diff diff = { 0 };
	g_autoptr(GArray) functions = NULL;
	struct view *failed;

	command->details =
		"The filters apply to both. With --function, its calls are compared, callee by callee.";
	if (!view_parse(&diff.views[SIDE_A], command, options, N_SIDES))
		return EXIT_USAGE;
	if (command->argc <= N_SIDES)
		return command_misused(command, "expected two sessions");
	if (lines < 1)
		return command_misused(command, "--lines must be at least 1");
	if (weight && strcmp(weight, "time") != 0 && strcmp(weight, "instructions") != 0)
		return command_misused(command, "--weight takes time or instructions");
	if ((failed = open_sides(&diff)) || (failed = measure_sides(&diff, weight, kernel)))
		return view_end(failed);
	functions = comparison_run(&diff.comparison);
	terminal_begin(command);
	if (command->json)
		print_json(&diff, functions);
	else
		print_text(&diff, functions, (unsigned)lines);
	return view_end(&diff.views[SIDE_A]);
}
