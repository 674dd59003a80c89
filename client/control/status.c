/* The verbs that end by showing the daemon's state: status, pause and resume. */
#include <stdlib.h>
#include <string.h>

#include "client/control/status_text.h"
#include "client/support/daemon_link.h"
#include "client/support/verbs.h"
#include "common/base/units.h"

static bool is_recording(json_object *status)
{
	return json_object_get_boolean(json_object_object_get(status, "recording"));
}

/* A script that asks for JSON gets some, whether or not there is a daemon. */
static void print_no_daemon(const GError *error)
{
	json_object *status = json_object_new_object();

	json_set_bool(status, "recording", false);
	json_set_text(status, "state", "unreachable");
	json_set_text(status, "reason", error->message);
	json_print(stdout, status);
}

int verb_status(struct command *command)
{
	g_autoptr(json_object) status = NULL;
	g_autoptr(GError) error = NULL;
	g_autoptr(sd_bus) bus = NULL;

	command->details = "Exits with 1 if no CPU is being traced or sampled.";
	if (!command_parse(command, NULL, 0, 0))
		return EXIT_USAGE;
	bus = daemon_connect(command, &error);
	status = bus ? daemon_status(bus, &error) : NULL;
	if (!status && command->json)
		print_no_daemon(error);
	if (!status)
		return command_failed(error);
	if (command->json)
		puts(json_line(status));
	else
		status_print(status);
	return is_recording(status) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int switch_recording(const struct command *command, int64_t pause_ns)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(sd_bus) bus = daemon_connect(command, &error);
	g_autoptr(json_object) status = NULL;

	if (!bus)
		return command_failed(error);
	status = daemon_switch(bus, pause_ns, &error) ? daemon_status(bus, &error) : NULL;
	if (!status)
		return command_failed(error);
	if (command->json)
		puts(json_line(status));
	else
		status_print_headline(status);
	return EXIT_SUCCESS;
}

int verb_pause(struct command *command)
{
	g_autofree char *duration = NULL;
	const GOptionEntry entries[] = {
		{ "for", 0, 0, G_OPTION_ARG_FILENAME, &duration, "Resume by itself after this long",
		  "TIME" },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;
	int64_t ns = 0;

	command->details = "The rings are emptied, and no trigger fires until recording resumes.";
	if (!command_parse(command, entries, 0, 0))
		return EXIT_USAGE;
	if (duration && !parse_duration(duration, &ns, &error))
		return command_misused(command, "--for: %s", error->message);
	if (duration && !ns)
		return command_misused(command, "--for takes a time above zero");
	return switch_recording(command, ns);
}

int verb_resume(struct command *command)
{
	command->details = "If another tool still holds the hardware, the daemon keeps trying.";
	return command_parse(command, NULL, 0, 0) ? switch_recording(command, -1) : EXIT_USAGE;
}
