/* `branches`: how often each branch was taken and mispredicted. */
#include <stdlib.h>

#include "client/support/verbs.h"
#include "client/views/operation_view.h"

struct branch_profile {
	struct session *session;
	GHashTable *sites;
	uint64_t samples;
};

static void take_branch(void *context, const struct operation_cursor *cursor,
			const struct operation *operation)
{
	struct branch_profile *profile = context;

	if (operation->kind != OPERATION_BRANCH)
		return;
	profile->samples++;
	tally_operation(&profile->sites, site_key(profile->session, operation->site_id), cursor,
			operation);
}

static const char *branch_kind(const struct operation_tally *branch)
{
	return branch->flags & OPERATION_CONDITIONAL ? "conditional"
	       : branch->flags & OPERATION_INDIRECT  ? "indirect"
						     : "direct";
}

static json_object *branch_row(struct session *session, const struct operation_tally *branch)
{
	json_object *row = json_object_new_object();

	site_to_json(row, session, branch->site_id);
	json_set_text(row, "kind", branch_kind(branch));
	json_set_count(row, "samples", branch->samples);
	json_set(row, "count", json_real(branch->count));
	json_set(row, "taken", json_real(branch->taken));
	json_set(row, "mispredicted", json_real(branch->mispredicted));
	json_set(row, "taken_share", json_real(branch->taken / branch->count));
	json_set(row, "mispredicted_share", json_real(branch->mispredicted / branch->count));
	return row;
}

static void add_branch_row(struct table *table, struct session *session,
			   const struct operation_tally *branch)
{
	g_autofree char *where = site_describe(session, branch->site_id);

	table_row(table, STYLE_PLAIN);
	table_cell(table, "%.0f%%", percent_of(branch->mispredicted, branch->count));
	table_cell(table, "%.0f%%", percent_of(branch->taken, branch->count));
	table_text(table, format_count((uint64_t)branch->count).text);
	table_text(table, format_count(branch->samples).text);
	table_text(table, branch_kind(branch));
	table_text(table, where);
}

static void print_branches(struct view *view, GHashTable *sites, unsigned lines)
{
	g_autoptr(GPtrArray) ranked = tallies_rank(sites, TALLY_MISPREDICTED);
	AUTO(table)
	struct table *table = table_with_columns(">MISPREDICTED|>TAKEN|>RAN|>SAMPLES|KIND|BRANCH");

	for (unsigned i = 0; i < MIN(ranked->len, lines); i++)
		if (view->command->json)
			json_stream_add(&view->rows, branch_row(view->session, ranked->pdata[i]));
		else
			add_branch_row(table, view->session, ranked->pdata[i]);
}

int verb_branches(struct command *command)
{
	int lines = DEFAULT_OPERATION_LINES;
	const GOptionEntry options[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &lines,
		  "Show this many branches (default: 20)", "N" },
		{ 0 },
	};
	AUTO_VIEW struct view view = { 0 };
	struct branch_profile profile = { 0 };
	g_autoptr(GHashTable) sites = NULL;

	command->details = "The branch that was mispredicted most often comes first.";
	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (lines < 1)
		return command_misused(command, "--lines must be at least 1");
	if (!operation_view_open(&view))
		return view_end(&view);
	profile.session = view.session;
	operation_view_read(&view, take_branch, &profile);
	sites = profile.sites;
	if (!operation_view_begin(&view, profile.samples, "branches"))
		return view_end(&view);
	print_branches(&view, sites, (unsigned)lines);
	return view_end_rows(&view);
}
