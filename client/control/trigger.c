#include <errno.h>
#include <stdlib.h>

#include "client/support/daemon_link.h"
#include "client/support/verbs.h"
#include "common/base/json.h"
#include "common/base/units.h"

#define NO_PID INT32_MIN

struct trigger_options {
	char *reason, *when, *timeout;
	gboolean wait;
	int pid;
	int64_t timeout_ns;
};

static void trigger_options_clear(struct trigger_options *options)
{
	g_free(options->reason);
	g_free(options->when);
	g_free(options->timeout);
}

static bool arm(sd_bus *bus, const struct trigger_options *options, GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, "Arm"), reply = NULL;
	const char *note = "";

	daemon_request_add_text(request, options->when);
	daemon_request_add_text(request, options->reason);
	reply = daemon_call(request, TIME_MAX, error);
	if (!reply)
		return false;
	if (sd_bus_message_read(reply, "s", &note) > 0 && *note)
		log_warning("%s", note);
	log_error("the rule is armed; waiting for it to fire");
	return true;
}

static bool trigger_when(sd_bus *bus, const struct trigger_options *options, int64_t *ret_id,
			 GError **error)
{
	g_autoptr(sd_bus_message) request = daemon_request(bus, "AwaitTrigger");

	if (arm(bus, options, error) &&
	    daemon_call_for_id(request, options->timeout_ns, ret_id, error))
		return true;
	if ((*error)->code != ETIMEDOUT)
		return false;
	g_clear_error(error);
	return fail(error, "timed out: the rule did not fire within %s",
		    format_duration(options->timeout_ns).text);
}

static void print_session(const struct command *command, int64_t id, const char *state)
{
	json_object *session;

	if (!command->json) {
		printf("%" PRId64 "\n", id);
		return;
	}
	session = json_object_new_object();
	json_set_int(session, "id", id);
	json_set_text(session, "state", state);
	json_print(stdout, session);
}

/* An id is printed only for a session that is safely on disk, even if decoding it then fails. */
static bool trigger(const struct command *command, const struct trigger_options *options,
		    GError **error)
{
	g_autoptr(sd_bus) bus = daemon_connect(command, error);
	g_autofree char *saved = NULL, *decoded = NULL;
	int64_t id = 0;

	if (!bus || !(options->when ? trigger_when(bus, options, &id, error)
				    : daemon_trigger(bus, options->reason, MAX(options->pid, 0),
						     &id, error)))
		return false;
	saved = daemon_wait(bus, id, false, error);
	if (!saved)
		return false;
	if (options->wait)
		decoded = daemon_wait(bus, id, true, error);
	print_session(command, id, decoded ?: saved);
	return !*error;
}

int verb_trigger(struct command *command)
{
	__attribute__((cleanup(trigger_options_clear))) struct trigger_options options = {
		.pid = NO_PID, .timeout_ns = TIME_MAX
	};
	const GOptionEntry entries[] = {
		{ "reason", 0, 0, G_OPTION_ARG_FILENAME, &options.reason,
		  "Keep this text with the session", "TEXT" },
		{ "pid", 0, 0, G_OPTION_ARG_INT, &options.pid,
		  "The session is about this process or thread", "PID" },
		{ "wait", 0, 0, G_OPTION_ARG_NONE, &options.wait,
		  "Return when it is decoded, not when it is saved", NULL },
		{ "when", 0, 0, G_OPTION_ARG_FILENAME, &options.when,
		  "Not now, but when this rule first fires", "RULE" },
		{ "timeout", 0, 0, G_OPTION_ARG_FILENAME, &options.timeout,
		  "Give up on --when after this long", "TIME" },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;

	command->details =
		"Prints the session's id. RULE is YAML, as in the configuration:\n"
		"  --when 'function: {image: /usr/bin/server, name: reply, slower_than: 20ms}'";
	if (!command_parse(command, entries, 0, 0))
		return EXIT_USAGE;
	if (options.pid != NO_PID && options.pid < 1)
		return command_misused(command, "--pid takes a number from 1 on");
	if (options.pid != NO_PID && options.when)
		return command_misused(
			command,
			"with --when, the session is about the process that fires the rule; leave out --pid");
	if (options.timeout && !options.when)
		return command_misused(command, "--timeout goes with --when");
	if (options.timeout && !parse_duration(options.timeout, &options.timeout_ns, &error))
		return command_misused(command, "--timeout: %s", error->message);
	if (trigger(command, &options, &error))
		return EXIT_SUCCESS;
	return error->code == EINVAL ? command_misused(command, "%s", error->message)
				     : command_failed(error);
}
