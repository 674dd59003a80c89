#include <stdlib.h>
#include <string.h>

#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/support/walk.h"

#define DEFAULT_LINES 20

enum measure { SELF_INSTRUCTIONS, TOTAL_INSTRUCTIONS, CALLS, SELF_NS, TOTAL_NS, N_MEASURES };

static const char *const measure_names[N_MEASURES] = { "self", "total", "calls", "self-time",
						       "total-time" };

struct top_entry {
	uint32_t function_id;
	uint32_t active; /* its calls on the stack; only the outermost adds to the totals */
	int64_t measures[N_MEASURES];
};

struct top_profile {
	GHashTable *entries; /* by function id */
	uint64_t instructions, gaps;
	bool has_totals; /* a session of counts has none */
	bool is_sampled;
};

static struct top_entry *entry_of(struct top_profile *profile, uint32_t function_id)
{
	struct top_entry *entry =
		g_hash_table_lookup(profile->entries, GUINT_TO_POINTER(function_id));

	if (!entry) {
		entry = g_new0(struct top_entry, 1);
		entry->function_id = function_id;
		g_hash_table_insert(profile->entries, GUINT_TO_POINTER(function_id), entry);
	}
	return entry;
}

static void enter(void *profile, struct walk_frame *frame, UNUSED const struct walk_frame *parent)
{
	struct top_entry *entry =
		frame->is_context ? NULL : entry_of(profile, frame->call.function_id);

	frame->data = entry;
	if (entry)
		entry->active++;
}

static void leave(void *context, const struct walk_frame *frame)
{
	struct top_profile *profile = context;
	struct top_entry *entry = frame->data;

	if (!entry)
		return;
	profile->instructions += frame->self_instructions;
	entry->measures[CALLS] += call_was_entered(&frame->call) && !frame->began_earlier;
	entry->measures[SELF_INSTRUCTIONS] += (int64_t)frame->self_instructions;
	entry->measures[SELF_NS] += frame->self_on_cpu_ns;
	if (--entry->active == 0) {
		entry->measures[TOTAL_INSTRUCTIONS] += (int64_t)frame->call.instructions;
		entry->measures[TOTAL_NS] += frame->call.duration_ns;
	}
}

static void count_gap(void *profile, UNUSED const struct gap *gap,
		      UNUSED const struct walk_frame *parent)
{
	((struct top_profile *)profile)->gaps++;
}

static void measure_by_walking(struct top_profile *profile, const struct view *view)
{
	static const struct walk_visitor visitor = { enter, leave, count_gap };
	struct filter filter = *view->filter;

	filter.functions = NULL; /* shares are of all that ran */
	for (unsigned i = 0; i < view->threads->len; i++)
		walk_run(&(struct walk){ view->session, view_thread(view, i), &filter,
					 .visitor = &visitor, .context = profile });
}

static void read_totals(struct top_profile *profile, struct session *session)
{
	g_autoptr(sqlite3_stmt) gaps =
		session_query(session, "SELECT count(thread_id) FROM gaps", "");
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT id, self_instructions, total_instructions, calls, self_ns, total_ns FROM functions WHERE self_instructions NOT NULL",
		"");

	while (session_next(session, query)) {
		struct top_entry *entry = entry_of(profile, (uint32_t)sql_int64(query, 0, 0));

		for (int measure = 0; measure < N_MEASURES; measure++)
			entry->measures[measure] = sql_int64(query, measure + 1, 0);
		profile->instructions += (uint64_t)entry->measures[SELF_INSTRUCTIONS];
	}
	if (session_next(session, gaps))
		profile->gaps = (uint64_t)sql_int64(gaps, 0, 0);
}

static int compare_entries(const void *a, const void *b, void *order)
{
	const struct top_entry *x = *(void *const *)a, *y = *(void *const *)b;
	int64_t first = x->measures[GPOINTER_TO_INT(order)],
		second = y->measures[GPOINTER_TO_INT(order)];

	if (first == second) {
		first = x->measures[TOTAL_INSTRUCTIONS];
		second = y->measures[TOTAL_INSTRUCTIONS];
	}
	return (first < second) - (first > second)
		       ?: (x->function_id > y->function_id) - (x->function_id < y->function_id);
}

static GPtrArray *rank(const struct top_profile *profile, const GArray *functions, int order)
{
	GPtrArray *ranked = g_ptr_array_new();
	GHashTableIter iterator;
	void *entry;

	g_hash_table_iter_init(&iterator, profile->entries);
	while (g_hash_table_iter_next(&iterator, NULL, &entry))
		if (!functions ||
		    functions_hold(functions, ((struct top_entry *)entry)->function_id))
			g_ptr_array_add(ranked, entry);
	g_ptr_array_sort_with_data(ranked, compare_entries, GINT_TO_POINTER(order));
	return ranked;
}

static json_object *entry_row(struct session *session, const struct top_profile *profile,
			      const struct top_entry *entry)
{
	json_object *row = json_object_new_object();

	function_to_json(row, session, entry->function_id, NULL);
	if (profile->is_sampled) {
		json_set_bool(row, "sampled", true);
		json_set_int(row, "self_samples", entry->measures[SELF_INSTRUCTIONS]);
		json_set_int(row, "total_samples", entry->measures[TOTAL_INSTRUCTIONS]);
		return row;
	}
	json_set_int(row, "calls", entry->measures[CALLS]);
	json_set_int(row, "self_instructions", entry->measures[SELF_INSTRUCTIONS]);
	json_set_id(row, "total_instructions",
		    profile->has_totals ? entry->measures[TOTAL_INSTRUCTIONS] : -1);
	json_set_time(row, "self_ns", session->has_times ? entry->measures[SELF_NS] : NO_TIME);
	json_set_time(row, "total_ns", session->has_times ? entry->measures[TOTAL_NS] : NO_TIME);
	return row;
}

static void add_row(struct table *table, struct session *session, const struct top_profile *profile,
		    const struct top_entry *entry)
{
	const struct session_function *function = session_function(session, entry->function_id);
	g_autofree char *image = function->image ? g_path_get_basename(function->image) : NULL;
	const int last_count = profile->is_sampled ? TOTAL_INSTRUCTIONS : CALLS;

	table_row(table, STYLE_PLAIN);
	table_cell(table, "%.1f%%",
		   100.0 * (double)entry->measures[SELF_INSTRUCTIONS] /
			   (double)MAX(profile->instructions, 1));
	for (int measure = SELF_INSTRUCTIONS; measure <= last_count; measure++)
		table_text(table, measure == TOTAL_INSTRUCTIONS && !profile->has_totals
					  ? NULL
					  : format_count((uint64_t)entry->measures[measure]).text);
	for (int measure = SELF_NS;
	     session->has_times && !profile->is_sampled && measure <= TOTAL_NS; measure++)
		table_text(table, format_duration(entry->measures[measure]).text);
	table_text(table, image);
	table_cell(table, "%s%s%s", function->label, function->syscall ? " " : "",
		   function->syscall ?: "");
}

static void print_profile(struct view *view, const struct top_profile *profile, int order,
			  unsigned lines)
{
	g_autoptr(GPtrArray) ranked = rank(profile, view->filter->functions, order);
	struct session *session = view->session;
	struct table *table = table_with_columns(
		profile->is_sampled ? ">SHARE|>SELF|>TOTAL|IMAGE|FUNCTION"
		: session->has_times
			? ">SHARE|>SELF|>TOTAL|>CALLS|>SELF TIME|>TOTAL TIME|IMAGE|FUNCTION"
			: ">SHARE|>SELF|>TOTAL|>CALLS|IMAGE|FUNCTION");

	if (!view->command->json) {
		if (view->threads->len)
			view_say_scope(view);
		say(STYLE_DIM, "%s %s. SELF counts a function's own, and TOTAL its callees' too.\n",
		    format_count(profile->instructions).text,
		    profile->is_sampled ? "samples" : "instructions");
	}
	if (!view->command->json && !profile->instructions && !profile->gaps) {
		say(STYLE_DIM,
		    "Nothing ran then. `backtrail stack --at TIME` shows where a thread waited.\n");
		lines = 0;
	}
	for (unsigned i = 0; i < MIN(ranked->len, lines); i++) {
		if (view->command->json)
			json_stream_add(&view->rows, entry_row(session, profile, ranked->pdata[i]));
		else
			add_row(table, session, profile, ranked->pdata[i]);
	}
	table_free(table);
	if (!view->command->json)
		say_gap_count(profile->gaps);
	else
		warn_gap_count(profile->gaps);
}

static int find_measure(const char *name)
{
	for (int measure = 0; measure < N_MEASURES; measure++)
		if (g_ascii_strcasecmp(name, measure_names[measure]) == 0)
			return measure;
	return -1;
}

int verb_top(struct command *command)
{
	g_autofree char *sort = NULL;
	int lines = DEFAULT_LINES, order;
	const GOptionEntry options[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &lines,
		  "Show this many functions (default: 20)", "N" },
		{ "sort", 0, 0, G_OPTION_ARG_FILENAME, &sort, "The order (default: self)",
		  "self|total|calls|self-time|total-time" },
		{ 0 },
	};
	g_autoptr(GHashTable) entries = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct top_profile profile = { .entries = entries };
	AUTO_VIEW struct view view = { 0 };

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (lines < 1)
		return command_misused(command, "--lines must be at least 1");
	if ((order = find_measure(sort ?: "self")) < 0)
		return command_misused(command,
				       "--sort takes self, total, calls, self-time or total-time");
	if (order == CALLS)
		view.filter->usable_sources = SOURCE_BIT(SOURCE_TRACE);
	if (!view_open_or_counts(&view, FILTER_TRIGGER_OR_ALL))
		return view_end(&view);
	if (order == CALLS && !session_check_exact(view.session, &view.error))
		return view_end(&view);
	profile.is_sampled = view_is_sampled(&view);
	profile.has_totals = view.threads->len;
	if (view.threads->len == filter_count_threads(view.filter, view.session) &&
	    !filter_has_window(view.filter) && !view.filter->cpus && !profile.is_sampled)
		read_totals(&profile, view.session);
	else
		measure_by_walking(&profile, &view);
	if (view.session->error)
		return view_end(&view);
	terminal_begin(command);
	print_profile(&view, &profile, order, (unsigned)lines);
	return view_end_rows(&view);
}
