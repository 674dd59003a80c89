#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "client/doctor/ratios.h"
#include "client/support/table.h"
#include "client/support/verbs.h"
#include "common/base/json.h"
#include "common/base/units.h"

static bool same_code(const struct pmu_code *a, const struct pmu_code *b)
{
	return a && b && a->type == b->type && memcmp(a->config, b->config, sizeof(a->config)) == 0;
}

/* A pattern takes one of the names that an event has. */
static void add_event(GPtrArray *events, const struct pmu_event *event, bool by_name)
{
	for (unsigned i = 0; i < events->len; i++)
		if (events->pdata[i] == event ||
		    (!by_name &&
		     same_code(pmu_event_code(events->pdata[i]), pmu_event_code(event))))
			return;
	g_ptr_array_add(events, (void *)event);
}

static bool add_matches(GPtrArray *events, struct pmu_catalog *catalog, const char *pattern)
{
	const struct pmu_event *named = pmu_catalog_find(catalog, pattern);
	bool found = named;

	if (named)
		add_event(events, named, true);
	for (unsigned i = 0; !named && *pattern && i < catalog->events->len; i++) {
		const struct pmu_event *event = catalog->events->pdata[i];

		if (pmu_event_code(event) && pmu_event_matches(event, pattern)) {
			add_event(events, event, false);
			found = true;
		}
	}
	return found;
}

static GPtrArray *choose_events(struct pmu_catalog *catalog, char **options, GError **error)
{
	g_autofree char *joined = options ? g_strjoinv(",", options) : NULL;
	g_auto(GStrv) patterns = g_strsplit(joined && *joined ? joined : "*", ",", -1);
	g_autoptr(GPtrArray) events = g_ptr_array_new();

	for (char **pattern = patterns; *pattern; pattern++)
		if (!add_matches(events, catalog, g_strstrip(*pattern))) {
			set_error(
				error, 0,
				"no event of this CPU matches '%s'; `backtrail events` lists them",
				*pattern);
			return NULL;
		}
	return g_steal_pointer(&events);
}

static void take_named(GArray *measurements, GPtrArray *events, struct pmu_catalog *catalog,
		       const char *const *names)
{
	for (unsigned i = 0; i < RATIO_NAMES && names[i]; i++) {
		struct measurement measurement = { .event = pmu_catalog_find(catalog, names[i]) };

		if (g_ptr_array_remove(events, (void *)measurement.event)) {
			g_array_append_val(measurements, measurement);
			return;
		}
	}
}

static void measurement_clear(void *measurement)
{
	g_free(((struct measurement *)measurement)->problem);
}

/* The two events of a ratio stand together, so that they are likely to share a run. */
static GArray *arrange(GPtrArray *events, struct pmu_catalog *catalog)
{
	GArray *measurements = g_array_new(false, false, sizeof(struct measurement));

	g_array_set_clear_func(measurements, measurement_clear);
	for (const struct ratio *ratio = ratios; ratio->name; ratio++) {
		take_named(measurements, events, catalog, ratio->below);
		take_named(measurements, events, catalog, ratio->above);
	}
	for (unsigned i = 0; i < events->len; i++)
		g_array_append_vals(measurements,
				    &(struct measurement){ .event = events->pdata[i] }, 1);
	return measurements;
}

/* The times of two kinds of core never add up exactly. */
static bool is_scaled(const struct pmu_reading *reading)
{
	return reading->running_ns &&
	       reading->running_ns < reading->enabled_ns - reading->enabled_ns / 1000;
}

static void measurement_to_json(json_object *row, const struct measurement *measurement)
{
	double value = measurement_value(measurement);

	json_set_text(row, "name", measurement->event->name);
	json_set(row, "value", isnan(value) ? NULL : json_object_new_int64(llround(value)));
	json_set_bool(row, "scaled", is_scaled(&measurement->reading));
	json_set_count(row, "enabled_ns", measurement->reading.enabled_ns);
	json_set_count(row, "running_ns", measurement->reading.running_ns);
	json_set_id(row, "run", measurement->run ? (int64_t)measurement->run : -1);
	json_set_text(row, "problem", measurement->problem);
	json_set_text(row, "description", measurement->event->description);
}

static void print_json(const struct measuring *measuring, struct pmu_catalog *catalog)
{
	json_object *result = json_object_new_object(), *words = json_set_array(result, "command");
	json_object *events = json_set_array(result, "events"),
		    *derived = json_set_array(result, "ratios");

	for (char **word = measuring->argv; *word; word++)
		json_object_array_add(words, json_text(*word));
	json_set_count(result, "runs", measuring->runs);
	json_set_int(result, "elapsed_ns", measuring->elapsed_ns);
	json_set_bool(result, "user_only", measuring->user_only);
	for (unsigned i = 0; i < measuring->measurements->len; i++)
		measurement_to_json(json_append_object(events), measurement_at(measuring, i));
	for (const struct ratio *ratio = ratios; ratio->name; ratio++) {
		double value = ratio_value(ratio, measuring, catalog);
		json_object *row = isnan(value) ? NULL : json_append_object(derived);

		if (row) {
			json_set_text(row, "name", ratio->name);
			json_set(row, "value", json_real(value));
		}
	}
	json_print(stdout, result);
}

static void add_row(struct table *table, const struct measurement *measurement)
{
	const struct pmu_reading *reading = &measurement->reading;
	const char *description = measurement->event->description ?: "-";
	double value = measurement_value(measurement);

	table_row(table, STYLE_PLAIN);
	table_text(table, isnan(value) ? NULL : format_count((uint64_t)llround(value)).text);
	table_text(table, measurement->event->name);
	table_id(table, measurement->run ? (int64_t)measurement->run : -1);
	if (isnan(value))
		table_cell(table, "(not counted: %s) %s", measurement->problem ?: "it never ran",
			   description);
	else if (is_scaled(reading))
		table_cell(table, "(scaled from %.0f%% of the time) %s",
			   100.0 * (double)reading->running_ns / (double)reading->enabled_ns,
			   description);
	else
		table_text(table, description);
}

static void print_table(const struct measuring *measuring, struct pmu_catalog *catalog)
{
	struct table *table = table_with_columns(">VALUE|EVENT|>RUN|DESCRIPTION");

	for (unsigned i = 0; i < measuring->measurements->len; i++)
		add_row(table, measurement_at(measuring, i));
	for (const struct ratio *ratio = ratios; ratio->name; ratio++) {
		double value = ratio_value(ratio, measuring, catalog);

		if (isnan(value))
			continue;
		table_row(table, STYLE_BOLD);
		table_cell(table, "%.2f", value);
		table_text(table, "(derived)");
		table_text(table, "");
		table_text(table, ratio->name);
	}
	table_free(table);
	say(STYLE_DIM, "%u %s; the first took %s.%s\n", measuring->runs,
	    measuring->runs == 1 ? "run" : "runs", format_duration(measuring->elapsed_ns).text,
	    measuring->user_only ? " Only user code is counted: the kernel's needs root." : "");
}

static bool characterize(const struct command *command, struct measuring *measuring,
			 struct pmu_catalog *catalog, GError **error)
{
	int status;

	if (!measure_all(measuring, error))
		return false;
	if (!measuring->runs)
		return fail(error, "this machine can count none of these events");
	terminal_begin(command);
	(command->json ? print_json : print_table)(measuring, catalog);
	fflush(stdout);
	status = measuring->wait_status;
	if (WIFSIGNALED(status))
		return fail(error, "%s was ended by a signal: %s", measuring->argv[0],
			    strsignal(WTERMSIG(status)));
	return !status || fail(error, "%s exited with %d", measuring->argv[0], WEXITSTATUS(status));
}

int verb_characterize(struct command *command)
{
	g_auto(GStrv) patterns = NULL;
	const GOptionEntry options[] = {
		{ "events", 'e', 0, G_OPTION_ARG_FILENAME_ARRAY, &patterns,
		  "Only these: names or patterns, with commas between (default: all)", "PATTERN" },
		{ 0 },
	};
	AUTO(pmu_catalog) struct pmu_catalog *catalog = NULL;
	g_autoptr(GPtrArray) events = NULL;
	g_autoptr(GArray) measurements = NULL;
	g_autoptr(GError) error = NULL;

	command->details =
		"COMMAND runs once for each group of events that fits the PMU, so it should do\n"
		"the same each time. Its output goes to standard error.";
	if (!command_parse(command, options, 1, INT_MAX))
		return EXIT_USAGE;
	command->argv[command->argc] = NULL;
	catalog = pmu_catalog_load();
	events = choose_events(catalog, patterns, &error);
	if (!events)
		return command_failed(error);
	measurements = arrange(events, catalog);
	return characterize(command,
			    &(struct measuring){ catalog, command->argv + 1,
						 .measurements = measurements },
			    catalog, &error)
		       ? EXIT_SUCCESS
		       : command_failed(error);
}
