#include "client/views/sampled.h"

#include "common/session/samples.h"

#define TAIL_FRAMES 5

static const struct sample *sample_at(const GArray *samples, unsigned index)
{
	return &g_array_index(samples, struct sample, index);
}

static const char *frame_name(struct session *session, uint32_t id)
{
	return session_function(session, sample_frame(session, id)->function_id)->name;
}

static enum style frame_style(struct session *session, uint32_t id)
{
	return sample_frame(session, id)->kernel ? STYLE_KERNEL : STYLE_PLAIN;
}

static void sample_to_json(json_object *row, struct session *session, const struct sample *sample,
			   uint32_t frame)
{
	json_set_text(row, "type", "sample");
	json_set_bool(row, "sampled", true);
	function_to_json(row, session, sample_frame(session, frame)->function_id, NULL);
	json_set_int(row, "depth", sample_frame(session, frame)->depth - 1);
	json_set_bool(row, "kernel", sample_frame(session, frame)->kernel);
	json_set_time(row, "at_ns", sample->at_ns);
	json_set_id(row, "cpu", sample->cpu);
	json_set_bool(row, "at_signal", sample->at_signal);
}

static json_object *tail_row(struct session *session, const struct session_thread *thread,
			     const struct sample *sample)
{
	json_object *row = view_row(thread), *stack;

	sample_to_json(row, session, sample, sample->frame);
	stack = json_set_array(row, "stack");
	for (uint32_t id = sample->frame; id; id = sample_frame(session, id)->parent)
		json_object_array_add(stack, json_text(frame_name(session, id)));
	return row;
}

static void add_tail_line(struct table *table, struct session *session, const struct sample *last,
			  const struct sample *first)
{
	g_autoptr(GString) text = g_string_new(NULL);
	uint32_t id = first->frame;

	for (int i = 0; id && i < TAIL_FRAMES; i++, id = sample_frame(session, id)->parent)
		g_string_append_printf(text, "%s%s", i ? " < " : "", frame_name(session, id));
	table_row(table, frame_style(session, first->frame));
	table_text(table, format_time(first->at_ns).text);
	table_id(table, last - first + 1);
	table_id(table, first->cpu);
	table_cell(table, "%s%s%s", text->str, id ? " < ..." : "",
		   first->at_signal ? "  (at the signal)" : "");
}

static bool repeats(const struct session *session, const struct sample *sample)
{
	return sample->frame == sample[-1].frame && sample->cpu == sample[-1].cpu &&
	       sample->at_signal == sample[-1].at_signal &&
	       time_between(sample[-1].at_ns, sample->at_ns) < 2 * sample_period(session);
}

/* Samples that repeat a stack share a line. */
static void print_tail(struct session *session, const GArray *samples, unsigned end, unsigned lines)
{
	AUTO(table) struct table *table = table_with_columns(">TIME|>SAMPLES|>CPU|STACK");
	unsigned start = end;

	while (start && lines) {
		start--;
		lines -= !start || !repeats(session, sample_at(samples, start));
	}
	for (unsigned i = start; i < end; i++)
		if (i + 1 == end || !repeats(session, sample_at(samples, i + 1))) {
			add_tail_line(table, session, sample_at(samples, i),
				      sample_at(samples, start));
			start = i + 1;
		}
}

int sampled_tail(struct view *view, unsigned lines)
{
	for (unsigned i = 0; i < view->threads->len; i++) {
		const struct session_thread *thread = view_thread(view, i);
		g_autoptr(GArray) samples = samples_read(view->session, thread, view->filter);
		unsigned end = filter_has_window(view->filter) ? samples->len
							       : samples_until(samples, TIME_MAX);

		if (!view->command->json) {
			view_say_thread(view, i);
			print_tail(view->session, samples, end, lines);
			continue;
		}
		for (unsigned k = end - MIN(end, lines); k < end; k++)
			json_stream_add(&view->rows,
					tail_row(view->session, thread, sample_at(samples, k)));
	}
	return view_end_rows(view);
}

static json_object *node_row(struct session *session, const struct session_thread *thread,
			     const struct tree_node *node)
{
	json_object *row = view_row(thread);

	json_set_text(row, "type", "frame");
	json_set_bool(row, "sampled", true);
	function_to_json(row, session, node->function_id, NULL);
	json_set_int(row, "level", node->level);
	json_set_count(row, "samples", node->tallies[0].instructions);
	json_set_count(row, "self_samples", node->tallies[0].self_instructions);
	return row;
}

void sampled_tree(struct view *view, unsigned index, const struct call_tree *tree)
{
	AUTO(table) struct table *table = table_with_columns(">ABOUT|>SAMPLES|>SELF|FUNCTION");
	struct session *session = view->session;

	if (!view->command->json)
		view_say_thread(view, index);
	for (const struct tree_node *node = &tree->root; (node = node_next(node, true));) {
		const struct tree_totals *tally = &node->tallies[0];

		if (view->command->json) {
			json_stream_add(&view->rows,
					node_row(session, view_thread(view, index), node));
			continue;
		}
		table_row(table, call_style(node->flags));
		table_text(table,
			   format_duration((int64_t)tally->instructions * sample_period(session))
				   .text);
		table_text(table, format_count(tally->instructions).text);
		table_text(table, format_count(tally->self_instructions).text);
		table_indented(table, node->level,
			       session_function(session, node->function_id)->label);
	}
}

static void show_rings(struct session *session, json_object *rows)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT cpu, from_ns, until_ns, buffer, samples FROM streams LEFT JOIN"
		" (SELECT cpu, count(*) AS samples FROM sample_rows GROUP BY cpu) USING (cpu)"
		" ORDER BY cpu",
		"");
	AUTO(table) struct table *table = table_with_columns(">CPU|>FROM|>UNTIL|>SAMPLES|EVENT");

	while (session_next(session, query)) {
		json_object *row = rows ? json_append_object(rows) : NULL;

		if (row) {
			json_set_id(row, "cpu", sql_int(query, 0, -1));
			json_set_time(row, "from_ns", sql_int64(query, 1, NO_TIME));
			json_set_time(row, "until_ns", sql_int64(query, 2, NO_TIME));
			json_set_text(row, "buffer", sql_text(query, 3, NULL));
			json_set_int(row, "samples", sql_int64(query, 4, 0));
			continue;
		}
		table_row(table, STYLE_PLAIN);
		table_id(table, sql_int(query, 0, -1));
		table_text(table, format_time(sql_int64(query, 1, NO_TIME)).text);
		table_text(table, format_time(sql_int64(query, 2, NO_TIME)).text);
		table_text(table, format_count((uint64_t)sql_int64(query, 4, 0)).text);
		table_text(table, sql_text(query, 3, NULL));
	}
}

static void show_cuts(struct session *session, json_object *counts)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session, "SELECT cut, count(*) FROM sample_rows GROUP BY cut ORDER BY cut", "");
	g_autoptr(GString) text = g_string_new(NULL);

	while (session_next(session, query)) {
		const char *cut = sql_text(query, 0, "whole");
		uint64_t count = (uint64_t)sql_int64(query, 1, 0);

		if (counts)
			json_set_count(counts, cut, count);
		g_string_append_printf(text, "%s%s %s", text->len ? "; " : "",
				       format_count(count).text, cut);
	}
	if (!counts && text->len)
		say(STYLE_PLAIN, "Stacks: %s.\n", text->str);
}

void sampled_show_coverage(struct session *session, json_object *json)
{
	if (json)
		json_set_int(json, "sample_hz", session->sample_hz);
	else
		say(STYLE_BOLD, "\nCovered, by %d samples a second\n", session->sample_hz);
	show_rings(session, json ? json_set_array(json, "streams") : NULL);
	show_cuts(session, json ? json_set_object(json, "stacks") : NULL);
	if (!json)
		say(STYLE_DIM, "%s\n", times_caveat(session, SOURCE_SAMPLES));
}
