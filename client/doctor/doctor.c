#include <stdlib.h>

#include "client/doctor/machine.h"
#include "client/doctor/overhead.h"
#include "client/doctor/report/report.h"
#include "client/doctor/rights.h"
#include "client/doctor/trial.h"
#include "client/support/verbs.h"
#include "common/base/sysfs.h"
#include "common/cli/terminal.h"

struct visit {
	const struct command *command;
	const char *config;
	bool overhead;
	json_object *result; /* NULL unless JSON is wanted */
	struct findings findings;
};

static bool add_overhead(struct visit *visit, struct examined_daemon *examined)
{
	g_autoptr(GError) error = NULL;

	if (*text_in(examined->status, "scope")) {
		report(&visit->findings, VERDICT_PROBLEM, "overhead",
		       "Stop the daemon, and run doctor again.",
		       "The overhead cannot be measured, since doctor is outside capture.scope.");
		return false;
	}
	if (measure_overhead(examined,
			     visit->result ? json_set_object(visit->result, "overhead") : NULL,
			     &error))
		return true;
	report(&visit->findings, VERDICT_PROBLEM, "overhead",
	       "Run it as root, with no other tracer at work.",
	       "The overhead could not be measured: %s.", error->message);
	return false;
}

/* Samples pass for success only where the configuration asks for nothing else. */
static bool examine(struct visit *visit)
{
	struct findings *findings = &visit->findings;
	g_autoptr(GError) error = NULL;
	AUTO(examined_daemon)
	struct examined_daemon *examined =
		examined_daemon_open(visit->command, visit->config, &error);
	const char *why_not_trace;

	if (!examined) {
		check_rights(findings, "/", "self", true);
		report(findings, VERDICT_PROBLEM, "capture", "Mend that, and run doctor again.",
		       "No daemon could be started for a trial capture: %s.", error->message);
		return false;
	}
	check_rights(findings, "/",
		     text_in(json_object_object_get(examined->status, "daemon"), "pid"),
		     !examined_daemon_is_sampled(examined));
	check_daemon(findings, examined);
	if (!run_trial(findings, examined) || (visit->overhead && !add_overhead(visit, examined)))
		return false;
	why_not_trace = text_in(examined->status, "why_not_trace");
	if (*why_not_trace)
		report(findings, VERDICT_PROBLEM, "trace",
		       "See above. If samples are all that you want, set capture.mode to 'sampled'.",
		       "Sessions here are sampled, and not traced: %s.", why_not_trace);
	return !*why_not_trace;
}

int verb_doctor(struct command *command)
{
	g_autofree char *config = NULL, *root = NULL, *file = NULL;
	g_auto(GStrv) only = NULL;
	gboolean overhead = false;
	const GOptionEntry options[] = {
		{ "overhead", 0, 0, G_OPTION_ARG_NONE, &overhead,
		  "Also measure what recording costs; this empties the rings", NULL },
		{ "report", 0, 0, G_OPTION_ARG_FILENAME, &file,
		  "Test the hardware against known answers, and write a file for a bug report",
		  "FILE" },
		{ "check", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &only,
		  "With --report: make only this check, and measure nothing; may be repeated",
		  "NAME" },
		{ "config", 'c', 0, G_OPTION_ARG_FILENAME, &config,
		  "If no daemon runs, try this configuration", "FILE" },
		{ "root", 0, 0, G_OPTION_ARG_FILENAME, &root,
		  "Only examine the copies of another machine's /sys and /proc here", "DIR" },
		{ 0 },
	};
	struct visit visit;
	bool works = false;

	command->details =
		"Exits with 0 only if a short real capture and decode works; with --report, only if every\ncheck held.";
	if (!command_parse(command, options, 0, 0))
		return EXIT_USAGE;
	if (root && (config || overhead || file || only))
		return command_misused(command,
				       "--root captures nothing, so it takes no other option");
	if (root && !sysfs_exists("%s/sys/devices/system/cpu/online", root))
		return command_misused(command, "--root: %s holds no copy of /sys", root);
	if (only && !file)
		return command_misused(command, "--check needs --report");
	if (overhead && file)
		return command_misused(command, "--report measures the overhead by itself");
	command->no_pager = true;
	if (file)
		return make_report(command, &(struct report_request){ file, config, only });
	visit = (struct visit){ command, config, overhead,
				.result = command->json ? json_object_new_object() : NULL };
	visit.findings.rows = visit.result ? json_set_array(visit.result, "findings") : NULL;
	terminal_begin(command);
	check_machine(&visit.findings, root ?: "/");
	if (root) {
		check_rights(&visit.findings, root, "self", true);
		log_error("nothing can be captured from a copy");
	} else {
		works = examine(&visit);
	}
	if (visit.result) {
		json_set_bool(visit.result, "works", works);
		json_print(stdout, visit.result);
	}
	return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
