#include "client/doctor/report/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "client/doctor/machine.h"
#include "client/doctor/report/check.h"
#include "client/doctor/report/report_file.h"
#include "client/doctor/rights.h"
#include "common/base/sysfs.h"
#include "common/base/units.h"
#include "common/cli/output_guard.h"

#define TRIES 3

static const struct check_suite *const suites[] = { &trace_suite, &spe_suite };

struct field_report {
	const struct report_request *request;
	struct rig *rig;
	struct transcript transcript;
	json_object *json, *checks;
	unsigned results[CHECK_HELD + 1];
	struct specimen specimen;
	bool specimen_shows_failure;
};

bool check_conclude(struct check_outcome *outcome, enum check_result result, const char *format,
		    ...)
{
	g_free(outcome->text);
	FORMAT_ARGUMENTS(outcome->text, format);
	outcome->result = result;
	return result == CHECK_HELD;
}

static void describe_machine(struct field_report *report)
{
	json_object *machine = json_set_object(report->json, "machine");
	g_autofree char *maker = sysfs_text("/sys/class/dmi/id/sys_vendor");
	g_autofree char *model = sysfs_text("/sys/class/dmi/id/product_name");
	const cpu_set_t online = cpus_in_state("/sys", "online");
	const long page = sysconf(_SC_PAGESIZE);
	struct utsname system = { 0 };

	uname(&system);
	json_set_text(report->json, "version", PACKAGE_VERSION);
	json_set_text(machine, "maker", maker);
	json_set_text(machine, "model", model);
	json_set_text(machine, "kernel", system.release);
	json_set_int(machine, "cpus", CPU_COUNT(&online));
	json_set_int(machine, "page_bytes", page);
	transcript_add(&report->transcript, STYLE_PLAIN, "machine",
		       "%s %s with %d CPUs and pages of %s; Linux %s; " PACKAGE_STRING ".",
		       maker ?: "An unnamed", model ?: "model", CPU_COUNT(&online),
		       format_size((uint64_t)page).text, system.release);
}

static void add_findings(struct field_report *report)
{
	struct findings findings = { json_set_array(report->json, "findings") };
	json_object *row;

	check_machine(&findings, "/");
	check_rights(&findings, "/", "self", true);
	for (size_t i = 0; (row = json_object_array_get_idx(findings.rows, i)); i++) {
		const char *remedy = text_in(row, "remedy");

		transcript_add(&report->transcript, *remedy ? STYLE_BOLD : STYLE_PLAIN,
			       text_in(row, "verdict"), "%s", text_in(row, "finding"));
		if (*remedy)
			transcript_add(&report->transcript, STYLE_PLAIN, "", "Remedy: %s", remedy);
	}
}

/* It is not for doctor to pause it. Even one that only samples would save the workload's crash. */
static bool check_no_daemon_records(const struct command *command, GError **error)
{
	g_autoptr(sd_bus) bus = daemon_connect(command, NULL);
	g_autoptr(json_object) status = bus ? daemon_status(bus, NULL) : NULL;

	return !bus || strcmp(text_in(status, "state"), "paused") == 0 ||
	       fail(error,
		    "a daemon is running, and holds whatever can be recorded; run 'backtrail pause --for 10min' first");
}

/* The first check that failed has the most to show. */
static void offer_specimen(struct field_report *report, const struct known_check *check,
			   enum check_result result)
{
	const struct rig *rig = report->rig;

	if (report->specimen_shows_failure || (report->specimen.raw && result != CHECK_FAILED) ||
	    !rig->session || !specimen_is_pure(rig))
		return;
	g_free(report->specimen.raw);
	report->specimen = (struct specimen){ store_file(rig->store, rig->session->id, "raw"),
					      check->name, rig->workload->pid };
	report->specimen_shows_failure = result == CHECK_FAILED;
}

/* A failure is never tried again: one that comes and goes is still one. */
static void run_check(struct field_report *report, const struct known_check *check,
		      struct check_outcome *outcome)
{
	struct rig *rig = report->rig;
	int tries = 0;

	do {
		g_autoptr(GError) error = NULL;

		outcome->by_luck = false;
		if (rig_begin(rig, check->view, &error))
			check->run(rig, outcome, &error);
		if (error || (rig->session && !session_check(rig->session, &error)))
			check_conclude(outcome, CHECK_NOT_MADE, "%s", error->message);
	} while (outcome->by_luck && ++tries < TRIES);
	offer_specimen(report, check, outcome->result);
	rig_end(rig);
}

static void add_outcome(struct field_report *report, const struct check_suite *suite,
			const struct known_check *check, const struct check_outcome *outcome)
{
	static const char *const names[] = { "not checked", "failed", "held" };
	static const enum style styles[] = { STYLE_BOLD, STYLE_ALERT, STYLE_PLAIN };
	json_object *row = json_append_object(report->checks);
	g_autofree char *text = without_paths(outcome->text);

	report->results[outcome->result]++;
	json_set_text(row, "source", suite->source);
	json_set_text(row, "check", check->name);
	json_set_text(row, "result", names[outcome->result]);
	json_set_text(row, "detail", text);
	transcript_add(&report->transcript, styles[outcome->result], names[outcome->result],
		       "%s: %s.", check->name, text);
}

/* With an @obstacle, nothing is tried. */
static void run_suite(struct field_report *report, const struct check_suite *suite,
		      const GError *obstacle)
{
	const char *const *only = (const char *const *)report->request->only;
	g_autoptr(GError) error = NULL;
	bool is_asked = !only;
	json_object *facts;

	for (const struct known_check *check = suite->checks; check->name && !is_asked; check++)
		is_asked = g_strv_contains(only, check->name);
	if (!is_asked)
		return;
	facts = json_set_object(report->json, suite->source);
	if (!obstacle && !suite->prepare(report->rig, &report->transcript, facts, &error))
		obstacle = error;
	for (const struct known_check *check = suite->checks; check->name; check++) {
		struct check_outcome outcome = { 0 };

		if (only && !g_strv_contains(only, check->name))
			continue;
		if (obstacle)
			check_conclude(&outcome, CHECK_NOT_MADE, "%s", obstacle->message);
		else
			run_check(report, check, &outcome);
		add_outcome(report, suite, check, &outcome);
		g_free(outcome.text);
	}
	if (!obstacle && !only)
		suite->measure(report->rig, &report->transcript, facts);
}

static void describe_file(struct field_report *report)
{
	json_object *file = json_set_object(report->json, "file");
	const char *why_no_scope = report->rig->why_no_scope;
	g_autofree char *why = NULL;

	if (!report->specimen.raw)
		why = without_paths(report->rig->n_cpus && why_no_scope
					    ? why_no_scope
					    : "no check left trace of the workload alone");
	json_set_text(file, "trace_of", report->specimen.check);
	json_set_text(file, "why_no_trace", why);
	if (why)
		transcript_add(&report->transcript, STYLE_BOLD, "file",
			       "It has this report, and no trace: %s.", why);
	else
		transcript_add(&report->transcript, STYLE_PLAIN, "file",
			       "It has this report, and the workload's trace from the check '%s'.",
			       report->specimen.check);
}

static bool examine_hardware(struct field_report *report, const struct command *command)
{
	g_autoptr(GError) obstacle = NULL;
	bool all_held;

	describe_machine(report);
	add_findings(report);
	check_no_daemon_records(command, &obstacle);
	report->checks = json_set_array(report->json, "checks");
	for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
		if (report->request->only || !suites[i]->applies || suites[i]->applies())
			run_suite(report, suites[i], obstacle);
	describe_file(report);
	all_held = !report->results[CHECK_FAILED] && !report->results[CHECK_NOT_MADE];
	json_set_bool(report->json, "works", all_held);
	transcript_add(&report->transcript, STYLE_BOLD, "in all",
		       "%u held, %u failed, %u not checked.", report->results[CHECK_HELD],
		       report->results[CHECK_FAILED], report->results[CHECK_NOT_MADE]);
	return all_held;
}

static bool names_are_known(const struct command *command, char **only)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	g_autofree char *list = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
		for (const struct known_check *check = suites[i]->checks; check->name; check++)
			g_ptr_array_add(names, (char *)check->name);
	g_ptr_array_add(names, NULL);
	list = g_strjoinv(", ", (char **)names->pdata);
	for (; only && *only; only++)
		if (!g_strv_contains((const char *const *)names->pdata, *only))
			return !command_misused(command, "there is no check '%s'; there are: %s",
						*only, list);
	return true;
}

int make_report(struct command *command, const struct report_request *request)
{
	g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(json_object) json = json_object_new_object();
	struct field_report report = { request, .transcript = { lines, command->json },
				       .json = json };
	AUTO(output_file) struct output_file *output = NULL;
	AUTO(rig) struct rig *rig = NULL;
	g_autoptr(GError) error = NULL;
	bool all_held, written;

	if (output_is_standard(request->file) || !*request->file)
		return command_misused(command, "--report needs the name of a file");
	if (!names_are_known(command, request->only))
		return EXIT_USAGE;
	/* A mistake in the configuration is the user's to mend, and not for the public. */
	if (!trial_config_is_valid(request->config, &error) ||
	    !output_spares_sessions(request->file, NULL, command->store, &error) ||
	    !(output = output_file_open(request->file, OUTPUT_BINARY, &error)) ||
	    !(report.rig = rig = rig_new(request->config, &error)))
		return command_failed(error);
	terminal_begin(command);
	all_held = examine_hardware(&report, command);
	written = report_file_write(output, rig->workspace, &report.specimen, lines,
				    json_line(json), &error);
	g_free(report.specimen.raw);
	if (command->json)
		json_print(stdout, g_steal_pointer(&json));
	if (!written)
		return command_failed(error);
	return all_held ? EXIT_SUCCESS : EXIT_FAILURE;
}
