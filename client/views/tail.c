/* The last calls before the trigger. They are read backwards, so the cost does not depend on the
 * size of the session.
 */
#include <stdlib.h>

#include "client/support/verbs.h"
#include "client/support/view.h"
#include "client/views/sampled.h"
#include "common/session/aside.h"
#include "common/session/gap.h"

#define DEFAULT_LINES 40
/* Of the calls that the first line is inside, this many are shown above it, and the outermost. */
#define MAX_CALLERS 16
#define OUTERMOST_CALLERS 4

struct tail_line {
	int64_t id;
	struct call call;
};

struct tail {
	struct view *view;
	const struct session_thread *thread;
	bool fold_kernel, fold_asides; /* the second: lazy binding and probes */
	struct moment from, until;
	GArray *lines;	  /* the latest first */
	unsigned callers; /* how many of the last lines only say where the others were */
	bool reaches_start, passed_probe;
	int32_t min_depth;
	struct table *table;
};

static bool is_left_out(struct tail *tail, const struct tail_line *line)
{
	if (!tail->fold_asides)
		return false;
	tail->passed_probe |= !!(line->call.flags & CALL_PROBE);
	return line->call.flags & CALL_PROBE ||
	       call_binding_of(tail->view->session, line->id) != line->id;
}

static void collect_calls(struct tail *tail, unsigned count)
{
	struct call_query query =
		call_query_ids(tail->from.next_call_id, tail->until.next_call_id - 1);
	struct session *session = tail->view->session;
	const struct filter *filter = tail->view->filter;
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call = NULL;

	query.backward = true;
	query.functions = filter->functions;
	cursor = call_cursor_open(session, query);
	while (tail->lines->len < count && (call = call_cursor_next(&cursor))) {
		struct tail_line line = { cursor.id, *call };
		int64_t entry = tail->fold_kernel ? call_folded_into(session, line.id) : line.id;

		if (entry != line.id)
			cursor.next_id = entry;
		else if (filter_takes_cpu(filter, line.call.cpu) && !is_left_out(tail, &line))
			g_array_append_val(tail->lines, line);
	}
	tail->reaches_start = !call_cursor_next(&cursor);
}

static void collect_callers(struct tail *tail)
{
	struct session *session = tail->view->session;
	struct tail_line line = { tail->from.running, { 0 } };

	if (tail->lines->len) {
		line = g_array_index(tail->lines, struct tail_line, tail->lines->len - 1);
		line.id = call_parent(line.id, &line.call);
	} else if (tail->fold_kernel) {
		line.id = call_folded_into(session, line.id);
	}
	for (; call_get(session, line.id, &line.call); line.id = call_parent(line.id, &line.call))
		if (tail->callers < MAX_CALLERS || line.call.depth < OUTERMOST_CALLERS) {
			g_array_append_val(tail->lines, line);
			tail->callers++;
		}
}

static void start_row(struct tail *tail, enum style style, int64_t start_ns, int64_t duration_ns)
{
	table_row(tail->table, style);
	if (tail->view->session->has_times) {
		table_text(tail->table, format_time(start_ns).text);
		table_text(tail->table, format_duration(duration_ns).text);
	}
}

static void print_call(struct tail *tail, const struct tail_line *line, bool is_caller)
{
	struct session *session = tail->view->session;
	const struct call *call = &line->call;
	g_autofree char *name = NULL;

	if (!tail->table) {
		json_object *row = view_row(tail->thread);

		call_to_json(row, session, line->id, call);
		json_stream_add(&tail->view->rows, row);
		return;
	}
	name = call_describe(session, call->function_id, exception_detail(session, line->id, call),
			     call->flags);
	start_row(tail, is_caller ? STYLE_DIM : call_style(call->flags), call_shown_start(call),
		  call_duration(call));
	table_text(tail->table, format_count(call->instructions).text);
	table_id(tail->table, call->cpu);
	table_indented(tail->table,
		       tail->view->filter->functions ? 0 : call->depth - tail->min_depth, name);
}

static void print_remark(struct tail *tail, int64_t level, const char *text)
{
	table_text(tail->table, "");
	table_text(tail->table, "");
	table_indented(tail->table, tail->view->filter->functions ? 0 : level, text);
}

static void print_ellipsis(struct tail *tail, int64_t level)
{
	table_row(tail->table, STYLE_DIM);
	for (int cell = 0; tail->view->session->has_times && cell < 2; cell++)
		table_text(tail->table, "");
	print_remark(tail, level, "...");
}

/* Under the innermost call that holds it, going up from @before, which may be NULL. */
static int64_t gap_level(const struct tail *tail, const struct gap *gap,
			 const struct tail_line *before)
{
	struct call call;

	for (int64_t id = before ? before->id : 0; call_get(tail->view->session, id, &call);
	     id = call_parent(id, &call))
		if (gap_is_inside(gap, &call))
			return call.depth + 1 - tail->min_depth;
	return 0;
}

static void print_gap(struct tail *tail, const struct gap *gap, uint64_t count,
		      const struct tail_line *before)
{
	g_autofree char *text = gap_describe(gap);
	g_autofree char *counted = g_strdup_printf("%s  x %s", text, format_count(count).text);
	bool timed = gap->from_ns != NO_TIME && gap->until_ns != NO_TIME && count == 1;

	if (!tail->table) {
		json_object *row = view_row(tail->thread);

		gap_to_json(row, gap);
		json_set_count(row, "count", count);
		json_stream_add(&tail->view->rows, row);
		return;
	}
	start_row(tail, STYLE_ALERT, gap->from_ns, timed ? gap->until_ns - gap->from_ns : NO_TIME);
	print_remark(tail, gap_level(tail, gap, before), count > 1 ? counted : text);
}

struct gap_row {
	struct gap gap;
	uint64_t count;
};

/* The row that @gap joins: any with its reason, or in JSON, which keeps the order, only the last.
 */
static struct gap_row *find_row(const struct tail *tail, GArray *rows, const struct gap *gap)
{
	for (unsigned i = tail->table || !rows->len ? 0 : rows->len - 1; i < rows->len; i++)
		if (g_array_index(rows, struct gap_row, i).gap.reason == gap->reason)
			return &g_array_index(rows, struct gap_row, i);
	g_array_append_vals(rows, &(struct gap_row){ *gap, 0 }, 1);
	return &g_array_index(rows, struct gap_row, rows->len - 1);
}

/* The gaps before call @id. */
static void print_gaps(struct tail *tail, struct gap_reader *gaps, int64_t id,
		       const struct tail_line *before)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct gap_row));

	for (; gaps->has_gap && gaps->gap.next_call_id <= id && gaps->gap.from_ns <= tail->until.ns;
	     gap_reader_next(gaps)) {
		struct gap_row *row;

		if (tail->fold_asides && gap_is_probe(&gaps->gap))
			continue;
		row = find_row(tail, rows, &gaps->gap);
		row->gap.until_ns = gaps->gap.until_ns;
		row->count++;
	}
	for (unsigned i = 0; i < rows->len; i++) {
		const struct gap_row *row = &g_array_index(rows, struct gap_row, i);

		print_gap(tail, &row->gap, row->count, before);
	}
}

static void print_lines(struct tail *tail)
{
	const struct tail_line *lines = (struct tail_line *)tail->lines->data, *before = NULL;
	unsigned calls = tail->lines->len - tail->callers;
	uint64_t start = tail->reaches_start || !calls ? tail->from.instruction
						       : lines[calls - 1].call.start_instruction;
	AUTO_GAPS struct gap_reader gaps =
		gap_reader_open(tail->view->session, tail->thread, start, tail->until.instruction);

	for (unsigned i = tail->lines->len; i-- > 0; before = &lines[i]) {
		if (i < calls)
			print_gaps(tail, &gaps, lines[i].id, before);
		else if (before && before->call.depth + 1 < lines[i].call.depth)
			print_ellipsis(tail, 0);
		print_call(tail, &lines[i], i >= calls);
		if (i == calls && calls && lines[i].id + 1 < lines[i - 1].id)
			print_ellipsis(tail, lines[i].call.depth + 1 - tail->min_depth);
	}
	print_gaps(tail, &gaps, tail->until.next_call_id, before);
}

static void print_thread(struct view *view, unsigned index, unsigned count, bool fold_kernel)
{
	g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct tail_line));
	struct tail tail = { view,	     view_thread(view, index),
			     fold_kernel,    fold_kernel && !view->filter->functions,
			     .lines = lines, .min_depth = INT32_MAX };
	int64_t until_ns = default_time(view->session, tail.thread);

	filter_window(view->filter, view->session, tail.thread, &tail.from, &tail.until);
	if (!filter_has_window(view->filter) && until_ns != TIME_MAX)
		tail.until = moment_at(view->session, tail.thread, until_ns);
	if (!filter_has_window(view->filter) && tail.fold_asides)
		trigger_call_start(view->session, tail.thread, &tail.until);
	collect_calls(&tail, count);
	if (!view->command->json) {
		if (!view->filter->functions)
			collect_callers(&tail);
		view_say_thread(view, index);
		tail.table = table_with_columns(
			view->session->has_times ? ">TIME|>DURATION|>INSTRUCTIONS|>CPU|FUNCTION"
						 : ">INSTRUCTIONS|>CPU|FUNCTION");
	}
	/* The outermost callers of a deep stack are not indented, or all would be far in. */
	for (unsigned i = 0; i < lines->len - tail.callers + MIN(tail.callers, MAX_CALLERS); i++)
		tail.min_depth =
			MIN(tail.min_depth, g_array_index(lines, struct tail_line, i).call.depth);
	print_lines(&tail);
	table_free(tail.table);
	if (!view->command->json && !lines->len)
		say(STYLE_DIM, "No call matches.\n");
	if (!view->command->json && tail.passed_probe)
		say(STYLE_DIM, "Probes and their gaps are left out; --kernel shows them.\n");
}

int verb_tail(struct command *command)
{
	int lines = DEFAULT_LINES;
	gboolean kernel = false;
	const GOptionEntry options[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &lines, "Show this many calls (default: 40)",
		  "N" },
		KERNEL_OPTION(&kernel),
		{ 0 },
	};
	AUTO_VIEW struct view view = { .takes_early = true };

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (lines < 1)
		return command_misused(command, "--lines must be at least 1");
	if (!view_open(&view, FILTER_ONE_THREAD))
		return view_end(&view);
	terminal_begin(command);
	if (view_is_sampled(&view))
		return sampled_tail(&view, (unsigned)lines);
	for (unsigned i = 0; i < view.threads->len; i++)
		print_thread(&view, i, (unsigned)lines, view_folds_kernel(&view, kernel));
	return view_end_rows(&view);
}
