/* Both calls go into one tree, each in a tally of its own. A node's extra is the slow call's
 * measure there less the typical one's.
 */
#include "client/views/explain.h"

#include "client/support/call_tree.h"
#include "client/views/lock_owner.h"
#include "client/views/off_cpu.h"
#include "client/views/stall.h"

/* In per cent of all the extra: what is worth a row, and what is still the same culprit. */
#define ROW_SHARE 5
#define CULPRIT_SHARE 60
#define MAX_ROWS 16
#define MAX_NAMES 8
#define MAX_NAMES_IN_SUMMARY 3
#define MAX_CULPRIT_LEVELS 4

enum side { SLOW, TYPICAL };

struct call_comparison {
	struct session *session;
	const struct distribution *distribution;
	const struct timed_call *samples[N_TALLIES];
	const struct tree_node *root;
	GPtrArray *rows; /* the nodes where the extra went, as a tree */
	GPtrArray
		*only[N_TALLIES]; /* the outermost nodes of functions that ran on that side alone */
	struct off_cpu *off_cpu;
};

const struct session_thread *sample_read(struct session *session, const struct timed_call *sample,
					 struct call *ret_call)
{
	AUTO_CURSOR struct call_cursor cursor =
		call_cursor_open(session, call_query_ids(sample->id, sample->id));
	const struct call *call = call_cursor_next(&cursor);

	if (!call)
		return NULL;
	*ret_call = *call;
	return session_thread(session, cursor.thread_id);
}

void sample_to_json(json_object *object, struct session *session, const struct timed_call *sample)
{
	struct call call;
	const struct session_thread *thread = sample_read(session, sample, &call);

	json_set_id(object, "number", sample->number);
	if (thread) {
		thread_to_json(object, thread);
		call_to_json(object, session, sample->id, &call);
	}
}

static int64_t measure(const struct call_comparison *comparison, const struct tree_node *node,
		       enum side side)
{
	const struct tree_totals *tally = &node->tallies[side];

	return comparison->distribution->by_time ? tally->ns : (int64_t)tally->instructions;
}

static int64_t extra(const struct call_comparison *comparison, const struct tree_node *node)
{
	return measure(comparison, node, SLOW) - measure(comparison, node, TYPICAL);
}

static double share(const struct call_comparison *comparison, const struct tree_node *node)
{
	int64_t all = extra(comparison, comparison->root);

	return all > 0 ? 100.0 * (double)extra(comparison, node) / (double)all : 0;
}

static bool is_recursive(const struct tree_node *node)
{
	return node->level && node->parent->function_id == node->function_id;
}

static void choose_rows(struct call_comparison *comparison)
{
	const struct tree_node *node = comparison->root;

	while (node && comparison->rows->len < MAX_ROWS) {
		bool worthy = node == comparison->root || share(comparison, node) >= ROW_SHARE;

		if (worthy)
			g_ptr_array_add(comparison->rows, (void *)node);
		node = node_next(node, worthy && !is_recursive(node));
	}
}

static char *node_key(const struct tree_node *node)
{
	return g_strdup_printf("%u %s", node->function_id, node->detail ?: "");
}

static int compare_by_size(const void *a, const void *b, void *comparison)
{
	int64_t x = ABS(extra(comparison, *(void *const *)a)),
		y = ABS(extra(comparison, *(void *const *)b));

	return (x < y) - (x > y);
}

static void find_only(struct call_comparison *comparison, enum side side)
{
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	const struct tree_node *node;

	for (node = comparison->root; node; node = node_next(node, true))
		if (node->tallies[!side].calls)
			g_hash_table_add(seen, node_key(node));
	for (node = comparison->root; node;) {
		bool is_new = node->tallies[side].calls && g_hash_table_add(seen, node_key(node));

		if (is_new)
			g_ptr_array_add(comparison->only[side], (void *)node);
		node = node_next(node, !is_new && node->tallies[side].calls);
	}
	g_ptr_array_sort_with_data(comparison->only[side], compare_by_size, comparison);
}

static void append_name(GString *text, struct session *session, const struct tree_node *node)
{
	g_autofree char *name =
		node->gap ? g_strconcat("a gap (", node->detail, ")", NULL)
			  : call_describe(session, node->function_id, node->detail, 0);

	g_string_append(text, name);
}

static const struct tree_node *largest_child(const struct call_comparison *comparison,
					     const struct tree_node *node)
{
	const struct tree_node *best = node->first_child;

	for (const struct tree_node *child = best; child; child = child->next)
		if (extra(comparison, child) > extra(comparison, best))
			best = child;
	return best;
}

static void append_culprit(GString *text, const struct call_comparison *comparison)
{
	const struct tree_node *node = largest_child(comparison, comparison->root);
	double own = 100;

	for (const struct tree_node *child = node ? comparison->root->first_child : NULL; child;
	     child = child->next)
		own -= child->gap ? 0 : share(comparison, child);
	if (!node || own > share(comparison, node)) {
		g_string_append_printf(text, " %.0f%% of the %s went to its own code.",
				       MIN(own, 100),
				       comparison->samples[TYPICAL] ? "extra" : "call");
		return;
	}
	g_string_append_printf(text, " %.0f%% of the %s went to ",
			       MIN(share(comparison, node), 100),
			       comparison->samples[TYPICAL] ? "extra" : "call");
	append_name(text, comparison->session, node);
	while (node->level < MAX_CULPRIT_LEVELS && (node = largest_child(comparison, node)) &&
	       share(comparison, node) >= CULPRIT_SHARE && !is_recursive(node)) {
		g_string_append(text, node->level == 2 ? ", mostly in " : " > ");
		append_name(text, comparison->session, node);
	}
	g_string_append_c(text, '.');
}

/* Callees of the function itself say most about the path that it took. */
static void append_only(GString *text, const struct call_comparison *comparison)
{
	const GPtrArray *only = comparison->only[SLOW];
	unsigned named = 0;

	for (unsigned i = 0; i < only->len && named < MAX_NAMES_IN_SUMMARY; i++) {
		const struct tree_node *node = only->pdata[i];

		if (node->gap || node->flags & CALL_EXCEPTION ||
		    (node->level > 1 && share(comparison, node) < ROW_SHARE))
			continue;
		g_string_append(text, named++ ? ", " : " Unlike the typical call, it called ");
		append_name(text, comparison->session, node);
	}
	g_string_append(text, named ? "." : "");
}

static void append_ratio(GString *text, uint64_t slow, uint64_t typical)
{
	if (slow / typical >= 100)
		g_string_append_printf(text, ", %s", format_count(slow / typical).text);
	else
		g_string_append_printf(text, ", %.1f", (double)slow / (double)typical);
	g_string_append(text, " times as long as a typical call");
}

static void append_cut(GString *text, struct session *session, const struct session_thread *thread,
		       const struct call *call)
{
	uint64_t end = call->start_instruction + call->instructions;
	AUTO_GAPS struct gap_reader gaps = gap_reader_open(session, thread, end, end);

	if (call->flags & CALL_NO_EXIT && gaps.has_gap && end < thread->instructions)
		g_string_append_printf(text, " Its end is lost in a gap (%s).", gaps.gap.reason);
}

static char *summarise(const struct call_comparison *comparison,
		       const struct session_thread *thread, const struct call *call)
{
	const struct timed_call *slow = comparison->samples[SLOW],
				*typical = comparison->samples[TYPICAL];
	const struct distribution *distribution = comparison->distribution;
	const bool lasts = call->flags & CALL_NO_EXIT && call_end(call) >= 0;
	g_autofree char *owner = lasts ? lock_owner_summary(comparison->session, thread) : NULL;
	g_autofree char *absence = off_cpu_summary(comparison->off_cpu);
	g_autofree char *stall = call->start_ns == NO_TIME
					 ? NULL
					 : stall_summary(comparison->session, thread,
							 call->start_ns, call_end(call));
	GString *text = g_string_new(slow->number < 0 ? "A call" : "Call");

	if (slow->number >= 0)
		g_string_append_printf(text, " %" PRId64, slow->number);
	g_string_append_printf(text, " of %s took %s",
			       session_function(comparison->session, call->function_id)->name,
			       call->flags & (CALL_NO_ENTRY | CALL_NO_EXIT) ? "at least " : "");
	if (distribution->by_time)
		g_string_append_printf(text, "%s and ", format_duration(call_duration(call)).text);
	g_string_append_printf(text, "%s instructions", format_count(call->instructions).text);
	if (typical && typical->value)
		append_ratio(text, slow->value, typical->value);
	g_string_append(text, typical ? "." : "; there is no other whole call to set beside it.");
	append_cut(text, comparison->session, thread, call);
	if (extra(comparison, comparison->root) > 0)
		append_culprit(text, comparison);
	append_only(text, comparison);
	if (absence)
		g_string_append_printf(text, " %s", absence);
	if (owner)
		g_string_append_printf(text, " %s", owner);
	if (stall)
		g_string_append_printf(text, " %s", stall);
	return g_string_free(text, false);
}

static void print_rows(const struct call_comparison *comparison)
{
	AUTO(table)
	struct table *table =
		table_with_columns(">SHARE|>SLOW|>TYPICAL|>CALLS|>TYPICALLY|FUNCTION");
	const struct distribution *distribution = comparison->distribution;

	say(STYLE_BOLD, "\nWhere the %s%s went\n", comparison->samples[TYPICAL] ? "extra " : "",
	    distribution->by_time ? "time" : "instructions");
	for (unsigned i = 0; i < comparison->rows->len; i++) {
		const struct tree_node *node = comparison->rows->pdata[i];
		g_autofree char *name = node_describe(comparison->session, node);

		table_row(table, node->gap ? STYLE_ALERT : call_style(node->flags));
		table_cell(table, "%.0f%%", share(comparison, node));
		for (enum side side = SLOW; side <= TYPICAL; side++)
			table_text(table,
				   node->tallies[side].calls
					   ? distribution_format(
						     distribution,
						     (uint64_t)measure(comparison, node, side))
						     .text
					   : NULL);
		for (enum side side = SLOW; side <= TYPICAL; side++)
			table_text(table, format_count(node->tallies[side].calls).text);
		table_indented(table, node->level, name);
	}
}

static void print_only(const struct call_comparison *comparison, enum side side)
{
	struct table *table = table_with_columns(comparison->distribution->by_time
							 ? ">TIME|>CALLS|FUNCTION"
							 : ">INSTRUCTIONS|>CALLS|FUNCTION");
	const GPtrArray *only = comparison->only[side];
	unsigned shown = 0;

	if (only->len)
		say(STYLE_BOLD, "\nOnly in the %s call\n", side == SLOW ? "slow" : "typical");
	for (unsigned i = 0; i < only->len; i++) {
		const struct tree_node *node = only->pdata[i];
		g_autoptr(GString) name = g_string_new(NULL);

		if (i >= MAX_NAMES && node->level > 1)
			continue;
		shown++;
		append_name(name, comparison->session, node);
		append_name(g_string_append(name, ", from "), comparison->session, node->parent);
		table_row(table, node->gap ? STYLE_ALERT : call_style(node->flags));
		table_text(table, distribution_format(comparison->distribution,
						      (uint64_t)measure(comparison, node, side))
					  .text);
		table_text(table, format_count(node->tallies[side].calls).text);
		table_text(table, name->str);
	}
	table_free(table);
	if (shown < only->len)
		say(STYLE_DIM, "... and %u more, which --json lists\n", only->len - shown);
}

static void print_comparison(const struct call_comparison *comparison, const char *summary)
{
	const struct timed_call *typical = comparison->samples[TYPICAL];

	say_paragraph(STYLE_BOLD, summary);
	if (typical)
		say(STYLE_DIM, "The typical call is number %" PRId64 ", the median.\n",
		    typical->number);
	print_rows(comparison);
	print_only(comparison, SLOW);
	off_cpu_print(comparison->off_cpu);
}

static void nodes_to_json(json_object *rows, const struct call_comparison *comparison,
			  const GPtrArray *nodes)
{
	for (unsigned i = 0; i < nodes->len; i++) {
		const struct tree_node *node = nodes->pdata[i];
		json_object *row = json_append_object(rows);

		node_to_json(row, comparison->session, node);
		json_set_text(row, "caller",
			      node->level ? session_function(comparison->session,
							     node->parent->function_id)
						    ->name
					  : NULL);
		json_set_int(row, "extra", extra(comparison, node));
		for (enum side side = SLOW; side <= TYPICAL; side++) {
			json_object *tally =
				json_set_object(row, side == SLOW ? "slow" : "typical");

			json_set_count(tally, "calls", node->tallies[side].calls);
			json_set_count(tally, "instructions", node->tallies[side].instructions);
			json_set_time(tally, "duration_ns",
				      node->start_ns == NO_TIME ? NO_TIME : node->tallies[side].ns);
		}
	}
}

static void comparison_to_json(json_object *object, const struct call_comparison *comparison,
			       const char *summary)
{
	json_set_text(object, "summary", summary);
	sample_to_json(json_set_object(object, "slow"), comparison->session,
		       comparison->samples[SLOW]);
	if (comparison->samples[TYPICAL])
		sample_to_json(json_set_object(object, "typical"), comparison->session,
			       comparison->samples[TYPICAL]);
	else
		json_set(object, "typical", NULL);
	nodes_to_json(json_set_array(object, "extra"), comparison, comparison->rows);
	nodes_to_json(json_set_array(object, "only_in_slow"), comparison, comparison->only[SLOW]);
	nodes_to_json(json_set_array(object, "only_in_typical"), comparison,
		      comparison->only[TYPICAL]);
	off_cpu_to_json(comparison->off_cpu, object);
}

static void add_side(struct call_tree *tree, const struct call_comparison *comparison,
		     enum side side, bool fold_kernel)
{
	const struct timed_call *sample = comparison->samples[side];
	struct call call;
	const struct session_thread *thread =
		sample ? sample_read(comparison->session, sample, &call) : NULL;

	tree->tally = side;
	if (thread)
		call_tree_add(tree, (struct walk){ comparison->session, thread, .root = sample->id,
						   .fold_kernel = fold_kernel });
}

void explain(struct session *session, const struct distribution *distribution,
	     const struct timed_call *slow, const struct timed_call *typical, bool fold_kernel,
	     json_object *json)
{
	g_autoptr(GPtrArray) rows = g_ptr_array_new(), only_slow = g_ptr_array_new(),
			     only_typical = g_ptr_array_new();
	struct call_comparison comparison = { session,
					      distribution,
					      { slow, typical },
					      .rows = rows,
					      .only = { only_slow, only_typical } };
	AUTO(call_tree) struct call_tree *tree = call_tree_new();
	AUTO(off_cpu) struct off_cpu *off_cpu = NULL;
	g_autofree char *summary = NULL;
	struct call call;
	const struct session_thread *thread = sample_read(session, slow, &call);

	add_side(tree, &comparison, SLOW, fold_kernel);
	add_side(tree, &comparison, TYPICAL, fold_kernel);
	comparison.root = tree->root.first_child;
	if (!thread || !comparison.root)
		return;
	off_cpu = off_cpu_study(session, thread, slow->id, &call);
	comparison.off_cpu = off_cpu;
	choose_rows(&comparison);
	for (enum side side = SLOW; typical && side <= TYPICAL; side++)
		find_only(&comparison, side);
	summary = summarise(&comparison, thread, &call);
	if (json)
		comparison_to_json(json_set_object(json, "explanation"), &comparison, summary);
	else
		print_comparison(&comparison, summary);
}
