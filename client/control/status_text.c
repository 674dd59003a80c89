#include "client/control/status_text.h"

#include <libsmartcols.h>
#include <string.h>

#include "common/base/units.h"

static json_object *member(json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

static const char *text_of(json_object *object, const char *key)
{
	return json_object_get_string(member(object, key)) ?: "";
}

static int64_t number_of(json_object *object, const char *key)
{
	return json_object_get_int64(member(object, key));
}

static struct formatted size_of(json_object *object, const char *key)
{
	return format_size((uint64_t)number_of(object, key));
}

static size_t length_of(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);
static void print_line(const char *format, ...)
{
	g_autofree char *text = NULL, *safe = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	safe = text_escape(text);
	puts(safe);
}

/* A heading that starts with '>' is that of a column of numbers. */
static struct libscols_table *table_new(const char *const *headings)
{
	struct libscols_table *table = scols_new_table();

	scols_table_set_column_separator(table, "  ");
	scols_table_enable_noencoding(table, true);
	scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
	for (; *headings; headings++)
		scols_table_new_column(table, *headings + (**headings == '>'), 0,
				       **headings == '>' ? SCOLS_FL_RIGHT : 0);
	return table;
}

static void table_add(struct libscols_table *table, const char *const *cells)
{
	struct libscols_line *line = scols_table_new_line(table, NULL);

	for (size_t i = 0; cells[i]; i++) {
		g_autofree char *safe = text_escape(cells[i]);

		scols_line_set_data(line, i, safe);
	}
}

static void table_print(struct libscols_table *table)
{
	if (!scols_table_is_empty(table)) {
		putchar('\n');
		scols_print_table(table);
	}
	scols_unref_table(table);
}

void status_print_headline(json_object *status)
{
	const char *reason = text_of(status, "reason");

	if (member(status, "resumes_in_ns"))
		print_line("Not recording: paused for another %s",
			   format_duration(number_of(status, "resumes_in_ns")).text);
	else if (!json_object_get_boolean(member(status, "recording")))
		print_line("Not recording: %s",
			   strcmp(text_of(status, "state"), "paused") == 0 ? "paused" : reason);
	else
		print_line("Recording %suser%s code%s%s",
			   member(status, "frequency") ? "sampled stacks of " : "",
			   json_object_get_boolean(member(status, "kernel")) ? " and kernel" : "",
			   *reason ? "; " : "", reason);
}

static void print_cpus(json_object *cpus)
{
	struct libscols_table *table = table_new((const char *[]){
		">CPU", "STATE", "SINK", "STRATEGY", ">RING", ">COVERS", "", NULL });

	for (size_t i = 0; i < length_of(cpus); i++) {
		json_object *cpu = json_object_array_get_idx(cpus, i);
		bool recording = member(cpu, "covers_ns");
		bool shrunk =
			recording && number_of(cpu, "ring_bytes") < number_of(cpu, "planned_bytes");
		g_autofree char *remark =
			shrunk ? g_strconcat("the kernel could not give ",
					     size_of(cpu, "planned_bytes").text, NULL)
			       : g_strdup(text_of(cpu, "reason"));

		table_add(
			table,
			(const char *[]){
				text_of(cpu, "cpu"), text_of(cpu, "state"), text_of(cpu, "sink"),
				text_of(cpu, "strategy"),
				recording ? size_of(cpu, "ring_bytes").text : "-",
				recording ? format_duration(number_of(cpu, "covers_ns")).text : "-",
				remark, NULL });
	}
	table_print(table);
}

static bool has_probes(json_object *rules)
{
	for (size_t i = 0; i < length_of(rules); i++)
		if (member(json_object_array_get_idx(rules, i), "hits"))
			return true;
	return false;
}

/* The cost is the hits times what one was measured to take, so it is marked as an estimate. */
static void add_rule(struct libscols_table *table, const char *name, json_object *rule,
		     bool with_cost)
{
	const double overhead = json_object_get_double(member(rule, "overhead"));
	const char *reason = text_of(rule, "reason");
	g_autofree char *cost =
		member(rule, "hits")
			? g_strdup_printf("%s%.1f%% CPU", overhead > 0 ? "~" : "", 100 * overhead)
			: g_strdup("");

	table_add(table, (const char *[]){ name, text_of(rule, "state"), text_of(rule, "events"),
					   text_of(rule, "sessions"), text_of(rule, "noted"),
					   text_of(rule, "suppressed"), text_of(rule, "dropped"),
					   with_cost ? text_of(rule, "hits_per_second") : reason,
					   with_cost ? cost : NULL, reason, NULL });
}

static void print_rules(json_object *status)
{
	json_object *rules = member(status, "triggers");
	const bool with_cost = has_probes(rules);
	struct libscols_table *table = table_new((const char *[]){
		"RULE", "STATE", ">EVENTS", ">SESSIONS", ">NOTED", ">SUPPRESSED", ">DROPPED",
		with_cost ? ">HITS/S" : "", with_cost ? ">COST" : NULL, "", NULL });

	for (size_t i = 0; i < length_of(rules); i++) {
		json_object *rule = json_object_array_get_idx(rules, i);
		g_autofree char *name = g_strconcat(
			text_of(rule, "name"),
			json_object_get_boolean(member(rule, "once")) ? " (once)" : "", NULL);

		add_rule(table, name, rule, with_cost);
	}
	if (number_of(member(status, "manual"), "events"))
		add_rule(table, "manual", member(status, "manual"), with_cost);
	table_print(table);
}

static void print_warning(const char *label, json_object *object, const char *key)
{
	if (member(object, key))
		print_line("%-9s%s", label, text_of(object, key));
}

static void print_suppressed(json_object *rule)
{
	json_object *programs = member(rule, "suppressed_programs");

	for (size_t i = 0; i < length_of(programs); i++) {
		json_object *program = json_object_array_get_idx(programs, i);
		g_autofree char *name =
			member(program, "name")
				? g_strdup_printf("%s (uid %s)", text_of(program, "name"),
						  text_of(program, "uid"))
				: g_strdup("processes that had ended");

		print_line("Limit    '%s' suppressed %s event%s of %s, the last %s ago",
			   text_of(rule, "name"), text_of(program, "events"),
			   number_of(program, "events") == 1 ? "" : "s", name,
			   format_duration(number_of(program, "last_age_ns")).text);
	}
}

static void print_lacks(json_object *lacks)
{
	for (size_t i = 0; i < length_of(lacks); i++) {
		json_object *lack = json_object_array_get_idx(lacks, i);

		print_line("Kernel   lacks %s (Linux %s): %s", text_of(lack, "feature"),
			   text_of(lack, "since"), text_of(lack, "effect"));
	}
}

static void print_totals(json_object *status)
{
	json_object *history = member(status, "history"), *store = member(status, "store"),
		    *daemon = member(status, "daemon");

	putchar('\n');
	print_warning("History", history, "problem");
	if (!member(history, "problem"))
		print_line("History  %s processes, back %s; %s images of %s; %s records lost",
			   text_of(history, "processes"),
			   format_duration(number_of(history, "log_span_ns")).text,
			   text_of(history, "images"), size_of(history, "image_bytes").text,
			   text_of(history, "lost_records"));
	print_line("Store    %s: %s session%s in %s of %s; %s free", text_of(store, "path"),
		   text_of(store, "sessions"), number_of(store, "sessions") == 1 ? "" : "s",
		   size_of(store, "bytes").text, size_of(store, "max_bytes").text,
		   size_of(store, "free_bytes").text);
	print_lacks(member(status, "kernel_lacks"));
	print_line("Daemon   pid %s, up %s; %s of CPU time, %s of memory%s", text_of(daemon, "pid"),
		   format_duration(number_of(daemon, "uptime_ns")).text,
		   format_duration(number_of(daemon, "cpu_ns")).text,
		   size_of(daemon, "resident_bytes").text,
		   json_object_get_boolean(member(status, "realtime")) ? ""
								       : "; no real-time priority");
	for (size_t i = 0; i < length_of(member(status, "warnings")); i++)
		print_line("Warning  %s", json_object_get_string(json_object_array_get_idx(
						  member(status, "warnings"), i)));
	print_warning("Limit", member(status, "limits"), "reached");
	for (size_t i = 0; i < length_of(member(status, "triggers")); i++)
		print_suppressed(json_object_array_get_idx(member(status, "triggers"), i));
	for (size_t i = 0; i < length_of(member(status, "triggers")); i++)
		print_warning("Reach", json_object_array_get_idx(member(status, "triggers"), i),
			      "reach_warning");
	print_warning("", status, "reach_remedy");
	print_warning("Saving", store, "held_up");
	print_warning("Error", store, "last_error");
	print_warning("Reload", member(status, "config"), "error");
}

static void print_spe(json_object *spe)
{
	const char *reason = text_of(spe, "reason"), *filters = text_of(spe, "filters");

	if (!json_object_get_boolean(member(spe, "recording")))
		print_line("SPE      not recorded: %s", reason);
	else
		print_line(
			"SPE      1 in %s operations%s%s, back %s; %s collisions, %s losses; at most %s of memory%s%s",
			format_count((uint64_t)number_of(spe, "period")).text,
			*filters ? " with " : "", filters,
			format_duration(number_of(spe, "covers_ns")).text,
			text_of(spe, "collisions"), text_of(spe, "losses"),
			size_of(spe, "max_bytes").text, *reason ? "; " : "", reason);
}

/* Samples, waits and SPE: how far back each is complete, or why it is not recorded. */
static void print_recent_sources(json_object *sources)
{
	const char *before = "\n";

	for (size_t i = 0; i < length_of(sources); i++) {
		json_object *source = json_object_array_get_idx(sources, i);
		const bool is_waits = strcmp(text_of(source, "kind"), "waits") == 0;
		g_autofree char *what = NULL;

		if (strcmp(text_of(source, "kind"), "trace") == 0)
			continue;
		fputs(before, stdout);
		before = "";
		if (strcmp(text_of(source, "kind"), "spe") == 0) {
			print_spe(source);
			continue;
		}
		what = is_waits ? g_strconcat(
					  "sleeps of ",
					  format_duration(number_of(source, "threshold_ns")).text,
					  " or more", NULL)
				: g_strconcat(text_of(source, "frequency"), " a second on each CPU",
					      NULL);
		if (json_object_get_boolean(member(source, "recording")))
			print_line("%-8s %s, back %s; at most %s of memory",
				   is_waits ? "Waits" : "Samples", what,
				   format_duration(number_of(source, "covers_ns")).text,
				   size_of(source, "max_bytes").text);
		else
			print_line("%-8s not recorded: %s", is_waits ? "Waits" : "Samples",
				   text_of(source, "reason"));
	}
}

void status_print(json_object *status)
{
	status_print_headline(status);
	if (member(status, "scope"))
		print_line("Trace is held to %s", text_of(status, "scope"));
	print_cpus(member(status, "cpus"));
	print_recent_sources(member(status, "sources"));
	print_rules(status);
	print_totals(status);
}
