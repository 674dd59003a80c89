#include <stdlib.h>

#include "client/support/call_tree.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/views/sampled.h"

static void add_row(struct table *table, struct session *session, const struct tree_node *node)
{
	const struct tree_totals *tally = &node->tallies[0];
	g_autofree char *name = node_describe(session, node);
	g_autofree char *counted =
		g_strdup_printf("%s  x %s", name, format_count(tally->calls).text);

	table_row(table, node->gap ? STYLE_ALERT : call_style(node->flags));
	if (session->has_times) {
		table_text(table,
			   format_duration(node->start_ns == NO_TIME ? NO_TIME : tally->ns).text);
		table_text(table, tally->calls > 1 && !node->gap
					  ? format_duration(tally->max_ns).text
					  : "");
	}
	table_text(table, node->gap ? "" : format_count(tally->instructions).text);
	table_indented(table, node->level, tally->calls > 1 ? counted : name);
}

static json_object *node_row(struct view *view, const struct session_thread *thread,
			     const struct tree_node *node)
{
	const struct tree_totals *tally = &node->tallies[0];
	json_object *row = view_row(thread);
	bool timed = node->start_ns != NO_TIME;

	node_to_json(row, view->session, node);
	json_set_count(row, "count", tally->calls);
	json_set_time(row, "duration_ns", timed ? tally->ns : NO_TIME);
	if (!node->gap) {
		json_set_time(row, "max_duration_ns", timed ? tally->max_ns : NO_TIME);
		json_set_time(row, "on_cpu_ns", timed ? tally->on_cpu_ns : NO_TIME);
		json_set_count(row, "instructions", tally->instructions);
		json_set_count(row, "self_instructions", tally->self_instructions);
	}
	return row;
}

static void print_tree(struct view *view, unsigned index, const struct call_tree *tree)
{
	AUTO(table)
	struct table *table = table_with_columns(view->session->has_times
							 ? ">TIME|>SLOWEST|>INSTRUCTIONS|FUNCTION"
							 : ">INSTRUCTIONS|FUNCTION");

	if (!view->command->json)
		view_say_thread(view, index);
	if (!view->command->json && !tree->root.first_child)
		say(STYLE_DIM, "No call matches.\n");
	for (const struct tree_node *node = &tree->root; (node = node_next(node, true));) {
		if (view->command->json)
			json_stream_add(&view->rows,
					node_row(view, view_thread(view, index), node));
		else
			add_row(table, view->session, node);
	}
}

int verb_tree(struct command *command)
{
	g_autofree char *min_duration = NULL;
	gboolean kernel = false;
	int depth = INT32_MAX;
	const GOptionEntry options[] = {
		{ "depth", 0, 0, G_OPTION_ARG_INT, &depth, "Show this many levels", "N" },
		{ "min-duration", 0, 0, G_OPTION_ARG_FILENAME, &min_duration,
		  "Leave out calls shorter than this", "TIME" },
		KERNEL_OPTION(&kernel),
		{ 0 },
	};
	AUTO_VIEW struct view view = { 0 };
	int64_t min_duration_ns = 0;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (depth < 1)
		return command_misused(command, "--depth must be at least 1");
	if (min_duration && !parse_duration(min_duration, &min_duration_ns, &view.error))
		return command_misused(command, "--min-duration: %s", view.error->message);
	if (!view_open(&view, FILTER_ONE_THREAD))
		return view_end(&view);
	if (min_duration_ns && !view.session->has_times) {
		set_error(&view.error, 0, "the trace has no times for --min-duration to choose by");
		return view_end(&view);
	}
	terminal_begin(command);
	for (unsigned i = 0; i < view.threads->len && !view.session->error; i++) {
		AUTO(call_tree) struct call_tree *tree = call_tree_new();

		tree->max_levels = (unsigned)depth;
		tree->min_duration_ns = min_duration_ns;
		call_tree_add(tree, (struct walk){ view.session, view_thread(&view, i), view.filter,
						   .fold_kernel = view_folds_kernel(&view, kernel),
						   .levels = (unsigned)depth + !!command->json });
		(view_is_sampled(&view) ? sampled_tree : print_tree)(&view, i, tree);
	}
	return view_end_rows(&view);
}
