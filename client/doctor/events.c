#include <stdlib.h>

#include "client/support/table.h"
#include "client/support/verbs.h"
#include "common/base/json.h"
#include "common/perf/pmu_catalog.h"

static json_object *event_row(const struct pmu_catalog *catalog, const struct pmu_event *event,
			      const char *code)
{
	json_object *row = json_object_new_object(), *pmus;

	json_set_text(row, "name", event->name);
	json_set_text(row, "code", code);
	json_set_text(row, "description", event->description);
	pmus = json_set_array(row, "pmus");
	if (event->is_software)
		json_object_array_add(pmus, json_text("software"));
	for (unsigned i = 0; !event->is_software && i < catalog->n_kinds; i++)
		if (event->codes[i].is_countable)
			json_object_array_add(pmus, json_text(catalog->kinds[i].name));
	return row;
}

static void add_row(struct table *table, const struct pmu_catalog *catalog,
		    const struct pmu_event *event, const char *code)
{
	g_autoptr(GString) text = g_string_new(event->description ?: "-");

	for (unsigned i = 0; i < catalog->n_kinds; i++)
		if (!event->codes[i].is_countable)
			g_string_append_printf(text, " (not on %s)", catalog->kinds[i].name);
	table_row(table, STYLE_PLAIN);
	table_text(table, event->name);
	table_text(table, code);
	table_text(table, text->str);
}

static void print_events(const struct command *command, const struct pmu_catalog *catalog,
			 const GPtrArray *events)
{
	AUTO(table) struct table *table = table_with_columns("NAME|CODE|DESCRIPTION");
	struct json_stream rows = { .out = stdout };

	terminal_begin(command);
	for (unsigned i = 0; i < events->len; i++) {
		g_autofree char *code = pmu_code_describe(pmu_event_code(events->pdata[i]));

		if (command->json)
			json_stream_add(&rows, event_row(catalog, events->pdata[i], code));
		else
			add_row(table, catalog, events->pdata[i], code);
	}
	if (command->json)
		json_stream_end(&rows);
}

int verb_events(struct command *command)
{
	AUTO(pmu_catalog) struct pmu_catalog *catalog = NULL;
	g_autoptr(GPtrArray) events = g_ptr_array_new();
	const char *pattern;

	command->details = "PATTERN is a part of a name, or a whole one with * and ?.";
	if (!command_parse(command, NULL, 0, 1))
		return EXIT_USAGE;
	pattern = command->argc > 1 ? command->argv[1] : "*";
	catalog = pmu_catalog_load();
	for (unsigned i = 0; i < catalog->events->len; i++)
		if (pmu_event_code(catalog->events->pdata[i]) &&
		    pmu_event_matches(catalog->events->pdata[i], pattern))
			g_ptr_array_add(events, catalog->events->pdata[i]);
	if (!catalog->kinds[0].name)
		log_warning(
			"this machine shows no PMU, so it counts only the kernel's software events");
	print_events(command, catalog, events);
	if (!events->len)
		log_error("no event of this CPU matches '%s'", pattern);
	return events->len ? EXIT_SUCCESS : EXIT_FAILURE;
}
