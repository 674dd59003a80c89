/* backtraild: keeps the CPUs traced, and saves what they did when a trigger fires. */
#include <stdlib.h>

#include "common/cli/control.h"
#include "daemon/control/daemon.h"
#include "daemon/runtime/log.h"

struct arguments {
	char *config, *store, *socket, *settings;
	gboolean check_config, trial, version;
};

static bool parse_arguments(int argc, char **argv, struct arguments *arguments, GError **error)
{
	const GOptionEntry entries[] = {
		{ "config", 'c', 0, G_OPTION_ARG_FILENAME, &arguments->config,
		  "Read FILE, not " CONFIG_PATH, "FILE" },
		{ "store", 0, 0, G_OPTION_ARG_FILENAME, &arguments->store,
		  "Keep sessions in DIR, not " SYSTEM_STORE, "DIR" },
		{ "socket", 0, 0, G_OPTION_ARG_FILENAME, &arguments->socket,
		  "Listen on PATH, not " SYSTEM_SOCKET, "PATH" },
		{ "check-config", 0, 0, G_OPTION_ARG_NONE, &arguments->check_config,
		  "Check the configuration and exit", NULL },
		{ "trial", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &arguments->trial, NULL,
		  NULL },
		{ "settings", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME, &arguments->settings,
		  NULL, NULL },
		{ "version", 0, 0, G_OPTION_ARG_NONE, &arguments->version, "Print the version",
		  NULL },
		{ 0 },
	};
	g_autoptr(GOptionContext) parser = g_option_context_new(NULL);

	g_option_context_set_summary(parser,
				     "Trace every CPU, and save a session when a trigger fires.\n"
				     "SIGHUP reloads the configuration.");
	g_option_context_add_main_entries(parser, entries, NULL);
	return g_option_context_parse(parser, &argc, &argv, error) &&
	       (argc == 1 || fail(error, "unexpected argument '%s'", argv[1]));
}

/* `backtrail doctor` runs a daemon for a moment. It captures as configured, and does nothing else.
 */
static void keep_to_capture(struct config *config)
{
	g_ptr_array_set_size(config->rules, 0);
	/* It would leave out doctor's own calls. */
	config->capture.scope = (struct scope_config){ SCOPE_IS_HOST };
	g_free(config->metrics_file);
	config->metrics_file = g_strdup("");
	config->history.image_quota = config->history.max_jit_size = 0;
	config->store.keep_free = (struct disk_amount){ 0 };
}

static int serve(const struct arguments *arguments, struct config *config)
{
	g_autofree char *store = store_choose(arguments->store, true);
	g_autofree char *socket = control_socket_path(arguments->socket, true);
	g_autoptr(GError) error = NULL;

	if (daemon_run(&(struct daemon_options){ arguments->config, store, socket }, config,
		       &error))
		return EXIT_SUCCESS;
	log_message(LOG_ERR, "%s", error->message);
	return EXIT_FAILURE;
}

static int run(const struct arguments *arguments)
{
	g_autoptr(GError) error = NULL;
	AUTO(config) struct config *config = NULL;

	if (arguments->version) {
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	}
	config = config_load(arguments->config, &error);
	if (!config) {
		/* Without the program's name, so that editors can go to the place. */
		g_autofree char *safe = text_escape(error->message);

		fprintf(stderr, "%s\n", safe);
		return EXIT_FAILURE;
	}
	if (arguments->trial)
		keep_to_capture(config);
	if (arguments->settings && !config_amend(config, arguments->settings, &error)) {
		log_error("%s", error->message);
		return EXIT_FAILURE;
	}
	if (!arguments->check_config)
		return serve(arguments, config);
	printf("The configuration is valid, with %u %s.\n", config->rules->len,
	       config->rules->len == 1 ? "rule" : "rules");
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	struct arguments arguments = { 0 };
	g_autoptr(GError) error = NULL;
	int status = EXIT_USAGE;

	program_begin("backtraild");
	if (parse_arguments(argc, argv, &arguments, &error))
		status = run(&arguments);
	else
		log_error("%s; try --help", error->message);
	g_free(arguments.config);
	g_free(arguments.store);
	g_free(arguments.socket);
	g_free(arguments.settings);
	return status;
}
