/* backtrail-push, which `backtrail push` becomes. It is a program of its own because loading
 * libcurl takes longer than most verbs do.
 */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/push/push.h"
#include "client/support/verbs.h"
#include "common/base/json.h"
#include "common/base/units.h"

#define MAX_BATCH_SIZE (1024 * MIB)

struct push_request {
	char *url, *credentials, *ca_file, *state, *batch_size, *timeout;
	int batch_sessions;
	gboolean again, dry_run;
};

static void request_clear(struct push_request *request)
{
	g_free(request->url);
	g_free(request->credentials);
	g_free(request->ca_file);
	g_free(request->state);
	g_free(request->batch_size);
	g_free(request->timeout);
}

/* As other clients of databases take it: --password=X, --user X, -pX, -uX. */
static bool has_login_option(const struct command *command)
{
	for (int i = 1; i < command->argc; i++)
		if (g_regex_match_simple("^(--(pass|user|login|token|auth)|-p|-u(?!rl))",
					 command->argv[i], G_REGEX_RAW, 0))
			return true;
	return false;
}

static bool parse_request(struct command *command, struct push_request *request)
{
	const GOptionEntry options[] = {
		{ "url", 0, 0, G_OPTION_ARG_FILENAME, &request->url,
		  "ClickHouse's HTTP interface, such as https://db:8443", "URL" },
		{ "credentials", 0, 0, G_OPTION_ARG_FILENAME, &request->credentials,
		  "Log in with this file's line USER:PASSWORD", "FILE" },
		{ "ca-file", 0, 0, G_OPTION_ARG_FILENAME, &request->ca_file,
		  "Trust these authorities in place of the system's", "FILE" },
		{ "state", 0, 0, G_OPTION_ARG_FILENAME, &request->state,
		  "Note here what was sent (default: ~/.local/state/backtrail)", "DIR" },
		{ "batch-sessions", 0, 0, G_OPTION_ARG_INT, &request->batch_sessions,
		  "At most this many sessions in a request (default: 1000)", "N" },
		{ "batch-size", 0, 0, G_OPTION_ARG_FILENAME, &request->batch_size,
		  "At most this much in a request (default: 8M)", "SIZE" },
		{ "timeout", 0, 0, G_OPTION_ARG_FILENAME, &request->timeout,
		  "Give up a request after this long (default: 2m)", "TIME" },
		{ "again", 0, 0, G_OPTION_ARG_NONE, &request->again,
		  "Also send the sessions that were sent before", NULL },
		{ "dry-run", 0, 0, G_OPTION_ARG_NONE, &request->dry_run,
		  "Print the summaries as JSON, and send nothing; needs no --url", NULL },
		{ 0 },
	};

	command->details =
		"Trace and binaries stay on this host. The manual's fleet.md says how to set up\n"
		"the database, and what to ask it.\n";
	if (has_login_option(command))
		return !command_misused(
			command,
			"no option takes a user or a password; put the line USER:PASSWORD in a file, and name it with --credentials");
	if (!command_parse(command, options, 0, INT_MAX))
		return false;
	/* A stray argument is not repeated, since it may be a URL with a password. */
	if (command->argc > 1 || (!request->url && !request->dry_run))
		return !command_misused(command, "expected --url URL, and no other argument");
	return true;
}

static bool read_limits(const struct push_request *request, struct push_plan *plan,
			int64_t *ret_timeout_ns, GError **error)
{
	uint64_t size;

	if (request->batch_sessions < 1)
		return fail(error, "--batch-sessions must be at least 1");
	if (!parse_size(request->batch_size ?: "8M", &size, NULL) || !size || size > MAX_BATCH_SIZE)
		return fail(error, "--batch-size takes a size up to 1G, such as 8M");
	if (!parse_duration(request->timeout ?: "2m", ret_timeout_ns, NULL) || !*ret_timeout_ns)
		return fail(error, "--timeout takes a time above zero, such as 30s");
	plan->batch_sessions = (unsigned)request->batch_sessions;
	plan->batch_size = size;
	return true;
}

static void say_count(uint64_t count, const char *what)
{
	if (count)
		printf("; %s %s", format_count(count).text, what);
}

static void say_result(const struct push_result *result, const char *url)
{
	g_autofree char *safe_url = text_escape(url);

	printf("Pushed %s %s to %s", format_count(result->pushed).text,
	       result->pushed == 1 ? "session" : "sessions", safe_url);
	say_count(result->already_pushed, "pushed before");
	say_count(result->not_decoded, "not decoded");
	say_count(result->unreadable, "unreadable");
	say_count(result->left, "left for the next push");
	puts(".");
}

static void print_result(const struct push_result *result, const char *url, const GError *error)
{
	json_object *json = json_object_new_object();

	json_set_text(json, "url", url);
	json_set_count(json, "pushed", result->pushed);
	json_set_count(json, "already_pushed", result->already_pushed);
	json_set_count(json, "not_decoded", result->not_decoded);
	json_set_count(json, "unreadable", result->unreadable);
	json_set_count(json, "left", result->left);
	json_set_count(json, "batches", result->batches);
	json_set_count(json, "bytes", result->bytes);
	json_set_text(json, "error", error ? error->message : NULL);
	json_print(stdout, json);
}

static int push_store(const struct command *command, const struct push_request *request,
		      struct push_plan plan)
{
	g_autofree char *own_state = g_build_filename(g_get_user_state_dir(), "backtrail", NULL);
	g_autofree char *store_path = store_choose(command->store, false);
	const char *url = plan.destination ? destination_name(plan.destination) : "";
	g_autoptr(GError) error = NULL;
	AUTO(store) struct store *store = store_open(store_path, false, &error);
	AUTO(ledger) struct ledger *ledger = NULL;
	struct push_result result;

	if (!store)
		return command_failed(error);
	if (access(store->path, F_OK) < 0) {
		log_error("the store %s does not exist", store->path);
		return EXIT_FAILURE;
	}
	plan.store = store;
	plan.ledger = ledger = ledger_open(request->state ?: own_state, store, url);
	if (!push_run(&plan, &result, &error))
		log_error("%s", error->message);
	if (!plan.dry_run && command->json)
		print_result(&result, url, error);
	else if (!plan.dry_run)
		say_result(&result, url);
	return error || result.unreadable ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(struct command *command)
{
	__attribute__((cleanup(request_clear))) struct push_request request = { .batch_sessions =
											1000 };
	AUTO(destination) struct destination *destination = NULL;
	g_autoptr(GError) error = NULL;
	struct push_plan plan = { 0 };
	int64_t timeout_ns;

	if (!parse_request(command, &request))
		return EXIT_USAGE;
	if (!read_limits(&request, &plan, &timeout_ns, &error) ||
	    (request.url && !(destination = destination_new(request.url, timeout_ns, &error))))
		return command_misused(command, "%s", error->message);
	if (destination && request.credentials &&
	    !destination_use_credentials(destination, request.credentials, &error))
		return command_failed(error);
	if (destination && request.ca_file)
		destination_trust(destination, request.ca_file);
	plan.destination = destination;
	plan.again = request.again;
	plan.dry_run = request.dry_run ? stdout : NULL;
	return push_store(command, &request, plan);
}

int main(int argc, char **argv)
{
	static const struct verb verb = { "push", "--url URL", PUSH_SUMMARY, run };
	struct command command = { .verb = &verb, .argc = argc, .argv = argv };

	program_begin("backtrail");
	return command_finish(&command, run(&command));
}
