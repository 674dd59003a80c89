/* `memory`: the loads and stores that cost the most cycles, by instruction or by their data. */
#include <stdlib.h>
#include <string.h>

#include "client/support/verbs.h"
#include "client/views/cache_lines.h"

#define MAX_ORIGINS 2
#define MAX_JSON_PARTS 10

enum grouping { BY_INSTRUCTION, BY_DATA, BY_LINE };

/* The parts of a group: by the other grouping, and by where the data came from. */
enum { OTHER_WAY, ORIGINS };

struct memory_profile {
	struct session *session;
	enum grouping grouping;
	GHashTable *groups;
	uint64_t samples, saturated;
	double cycles;
};

static void take_access(void *context, const struct operation_cursor *cursor,
			const struct operation *operation)
{
	struct memory_profile *profile = context;
	uint64_t keys[] = { [BY_INSTRUCTION] = 0, [BY_DATA] = 0 };
	struct operation_tally *group;
	const char *origin;

	if (!operation_is_access(operation))
		return;
	keys[BY_INSTRUCTION] = site_key(profile->session, operation->site_id);
	keys[BY_DATA] = data_object(profile->session, operation->object_id)->group;
	profile->saturated += operation_is_saturated(operation);
	profile->samples++;
	profile->cycles += (double)cursor->weight * operation->cycles[LATENCY_TOTAL];
	group = tally_operation(&profile->groups, keys[profile->grouping], cursor, operation);
	tally_operation(&group->parts[OTHER_WAY], keys[!profile->grouping], cursor, operation);
	origin = operation_origin(operation, cursor->midr).name;
	if (origin)
		tally_operation(&group->parts[ORIGINS], g_quark_from_static_string(origin), cursor,
				operation);
}

static const char *origin_name(const struct operation_tally *origin)
{
	return g_quark_to_string((GQuark)origin->key);
}

/* What is left of the latency is mostly the wait for the data. */
static double remaining_cycles(const struct operation_tally *group)
{
	return MAX(group->cycles[LATENCY_TOTAL] - group->cycles[LATENCY_ISSUE] -
			   group->cycles[LATENCY_TRANSLATION],
		   0);
}

static void subject_to_json(json_object *row, struct session *session, enum grouping grouping,
			    const struct operation_tally *group)
{
	if (grouping == BY_DATA) {
		object_to_json(row, session, group->object_id);
	} else {
		site_to_json(row, session, group->site_id);
		json_set_text(row, "kind", operation_kind_name(group->kind));
	}
	json_set_count(row, "samples", group->samples);
	json_set(row, "cycles", json_real(group->cycles[LATENCY_TOTAL]));
}

static json_object *group_row(const struct memory_profile *profile,
			      const struct operation_tally *group)
{
	g_autoptr(GPtrArray) origins = tallies_rank(group->parts[ORIGINS], TALLY_COUNT);
	g_autoptr(GPtrArray) parts = tallies_rank(group->parts[OTHER_WAY], TALLY_CYCLES);
	json_object *row = json_object_new_object(), *rows;

	subject_to_json(row, profile->session, profile->grouping, group);
	json_set(row, "share", json_real(group->cycles[LATENCY_TOTAL] / profile->cycles));
	json_set_count(row, "saturated_samples", group->saturated);
	json_set(row, "count", json_real(group->count));
	json_set(row, "issue_cycles", json_real(group->cycles[LATENCY_ISSUE]));
	json_set(row, "translation_cycles", json_real(group->cycles[LATENCY_TRANSLATION]));
	json_set(row, "memory_cycles", json_real(remaining_cycles(group)));
	rows = json_set_array(row, "from");
	for (unsigned i = 0; i < origins->len; i++) {
		const struct operation_tally *origin = origins->pdata[i];
		json_object *part = json_append_object(rows);

		json_set_text(part, "name", origin_name(origin));
		json_set_count(part, "samples", origin->samples);
		json_set(part, "share", json_real(origin->count / group->count));
	}
	rows = json_set_array(row, profile->grouping == BY_DATA ? "instructions" : "data");
	for (unsigned i = 0; i < MIN(parts->len, MAX_JSON_PARTS); i++)
		subject_to_json(json_append_object(rows), profile->session, !profile->grouping,
				parts->pdata[i]);
	return row;
}

static char *describe_origins(const struct operation_tally *group)
{
	g_autoptr(GPtrArray) origins = tallies_rank(group->parts[ORIGINS], TALLY_COUNT);
	GString *text = g_string_new(origins->len ? "" : "-");

	for (unsigned i = 0; i < MIN(origins->len, MAX_ORIGINS); i++) {
		const struct operation_tally *origin = origins->pdata[i];

		if (!i || percent_of(origin->count, group->count) >= 1)
			g_string_append_printf(text, "%s%s %.0f%%", i ? ", " : "",
					       origin_name(origin),
					       percent_of(origin->count, group->count));
	}
	return g_string_free(text, false);
}

static char *describe_subject(struct session *session, enum grouping grouping,
			      const struct operation_tally *group)
{
	g_autofree char *where = NULL;

	if (grouping == BY_DATA)
		return object_describe(session, group->object_id);
	where = site_describe(session, group->site_id);
	return g_strconcat(operation_kind_name(group->kind), " in ", where, NULL);
}

static void add_group_row(struct table *table, const struct memory_profile *profile,
			  const struct operation_tally *group)
{
	const struct operation_tally *part = tallies_top(group->parts[OTHER_WAY], TALLY_CYCLES);
	const double total = group->cycles[LATENCY_TOTAL];
	g_autofree char *origins = describe_origins(group);
	g_autofree char *subject = describe_subject(profile->session, profile->grouping, group);
	g_autofree char *other = describe_subject(profile->session, !profile->grouping, part);

	table_row(table, STYLE_PLAIN);
	table_cell(table, "%.1f%%", percent_of(total, profile->cycles));
	table_text(table, format_count((uint64_t)total).text);
	table_text(table, format_count(group->samples).text);
	table_cell(table, "%.0f%s", total / group->count, group->saturated ? "+" : "");
	table_cell(table, "%.0f", group->cycles[LATENCY_ISSUE] / group->count);
	table_cell(table, "%.0f", group->cycles[LATENCY_TRANSLATION] / group->count);
	table_cell(table, "%.0f", remaining_cycles(group) / group->count);
	table_text(table, origins);
	table_text(table, subject);
	if (part->samples == group->samples)
		table_text(table, other);
	else
		table_cell(table, "%s (%.0f%%)", other,
			   percent_of(part->cycles[LATENCY_TOTAL], total));
}

static void print_groups(struct view *view, const struct memory_profile *profile, unsigned lines)
{
	g_autoptr(GPtrArray) ranked = tallies_rank(profile->groups, TALLY_CYCLES);
	AUTO(table)
	struct table *table = table_with_columns(
		profile->grouping == BY_DATA
			? ">SHARE|>CYCLES|>SAMPLES|>EACH|>ISSUE|>XLAT|>MEMORY|FROM|DATA|INSTRUCTION"
			: ">SHARE|>CYCLES|>SAMPLES|>EACH|>ISSUE|>XLAT|>MEMORY|FROM|INSTRUCTION|DATA");

	if (!view->command->json)
		say(STYLE_DIM,
		    "EACH is the mean latency in cycles: waiting to ISSUE, translating the address, and the rest.\n");
	if (!view->command->json && profile->saturated)
		say(STYLE_DIM,
		    "+ marks a lower bound: in %s samples the counter had reached its limit.\n",
		    format_count(profile->saturated).text);
	for (unsigned i = 0; i < MIN(ranked->len, lines); i++)
		if (view->command->json)
			json_stream_add(&view->rows, group_row(profile, ranked->pdata[i]));
		else
			add_group_row(table, profile, ranked->pdata[i]);
}

static int show_groups(struct view *view, enum grouping grouping, unsigned lines)
{
	struct memory_profile profile = { view->session, .grouping = grouping };
	g_autoptr(GHashTable) groups = NULL;

	operation_view_read(view, take_access, &profile);
	groups = profile.groups;
	if (!operation_view_begin(view, groups ? profile.samples : 0, "loads and stores"))
		return view_end(view);
	print_groups(view, &profile, lines);
	return view_end_rows(view);
}

int verb_memory(struct command *command)
{
	static const char *const names[] = { "instruction", "data", "line" };
	g_autofree char *by = NULL;
	int lines = DEFAULT_OPERATION_LINES;
	const GOptionEntry options[] = {
		{ "by", 0, 0, G_OPTION_ARG_FILENAME, &by,
		  "Group by this; a line is a cache line that threads fight over",
		  "instruction|data|line" },
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &lines, "Show this many groups (default: 20)",
		  "N" },
		{ 0 },
	};
	AUTO_VIEW struct view view = { 0 };
	enum grouping grouping = BY_INSTRUCTION;

	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	while (by && grouping <= BY_LINE && g_ascii_strcasecmp(by, names[grouping]) != 0)
		grouping++;
	if (grouping > BY_LINE)
		return command_misused(command, "--by takes instruction, data or line");
	if (lines < 1)
		return command_misused(command, "--lines must be at least 1");
	if (!operation_view_open(&view))
		return view_end(&view);
	return grouping == BY_LINE ? show_cache_lines(&view, (unsigned)lines)
				   : show_groups(&view, grouping, (unsigned)lines);
}
