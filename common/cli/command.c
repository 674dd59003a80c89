#include "common/cli/command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define N_GLOBALS 5

static void list_globals(struct command *command, GOptionEntry ret_entries[N_GLOBALS + 1])
{
	const GOptionEntry entries[N_GLOBALS + 1] = {
		{ "store", 0, 0, G_OPTION_ARG_FILENAME, &command->store,
		  "The directory of sessions (or BACKTRAIL_STORE)", "DIR" },
		{ "socket", 0, 0, G_OPTION_ARG_FILENAME, &command->socket,
		  "The daemon's socket (or BACKTRAIL_SOCKET)", "PATH" },
		{ "json", 0, 0, G_OPTION_ARG_NONE, &command->json, "Print JSON", NULL },
		{ "color", 0, 0, G_OPTION_ARG_FILENAME, &command->color, "When to use colour",
		  "auto|always|never" },
		{ "no-pager", 0, 0, G_OPTION_ARG_NONE, &command->no_pager,
		  "Print straight to the terminal", NULL },
		{ 0 },
	};

	memcpy(ret_entries, entries, sizeof(entries));
}

void command_print_globals(FILE *out)
{
	GOptionEntry entries[N_GLOBALS + 1];
	struct command unused;

	list_globals(&unused, entries);
	for (const GOptionEntry *entry = entries; entry->long_name; entry++) {
		g_autofree char *usage =
			g_strjoin(" ", entry->long_name, entry->arg_description, NULL);

		fprintf(out, "  --%-13s %s\n", usage, entry->description);
	}
}

static void list_options(GString *list, const GOptionEntry *entry)
{
	for (; entry && entry->long_name; entry++) {
		const char letter[] = { entry->short_name ? '-' : '\0', entry->short_name, '\0' };

		if (!(entry->flags & G_OPTION_FLAG_HIDDEN))
			g_string_append_printf(list, "%s\t--%s\t%s\t%s\n", letter, entry->long_name,
					       entry->arg_description ?: "", entry->description);
	}
}

void command_list_globals(GString *list)
{
	GOptionEntry entries[N_GLOBALS + 1];
	struct command unused;

	list_globals(&unused, entries);
	list_options(list, entries);
	g_string_append(list, "-h\t--help\t\tDescribe the verb\n");
}

static bool asks_for_options(const struct command *command)
{
	for (int i = 1; i < command->argc && strcmp(command->argv[i], "--") != 0; i++)
		if (strcmp(command->argv[i], LIST_OPTIONS) == 0)
			return true;
	return false;
}

G_NORETURN static void exit_with_options(struct command *command, const GOptionEntry *options)
{
	GString *list = g_string_new(NULL);

	list_options(list, command->filters.entries);
	list_options(list, options);
	command_list_globals(list);
	fputs(list->str, stdout);
	g_string_free(list, true);
	exit(command_finish(command, EXIT_SUCCESS));
}

static void keep_unless_replaced(char **option, char *earlier)
{
	if (*option)
		g_free(earlier);
	else
		*option = earlier;
}

static bool run_parser(struct command *command, GOptionContext *parser)
{
	static const char *const colors[] = { "auto", "always", "never", NULL };
	char *store = g_steal_pointer(&command->store), *color = g_steal_pointer(&command->color);
	char *socket = g_steal_pointer(&command->socket);
	GOptionEntry globals[N_GLOBALS + 1];
	g_autoptr(GError) error = NULL;

	list_globals(command, globals);
	g_option_context_add_main_entries(parser, globals, NULL);
	g_option_context_parse(parser, &command->argc, &command->argv, &error);
	keep_unless_replaced(&command->store, store);
	keep_unless_replaced(&command->socket, socket);
	keep_unless_replaced(&command->color, color);
	if (!error && command->color && !g_strv_contains(colors, command->color))
		set_error(&error, 0, "--color takes auto, always or never");
	/* The value of an unknown option may be a secret. */
	if (error && g_error_matches(error, G_OPTION_ERROR, G_OPTION_ERROR_UNKNOWN_OPTION))
		*strchrnul(error->message, '=') = '\0';
	if (error)
		command_misused(command, "%s", error->message);
	return !error;
}

bool command_parse_globals(struct command *command, bool leading_only)
{
	g_autoptr(GOptionContext) parser = g_option_context_new(NULL);

	g_option_context_set_help_enabled(parser, false);
	g_option_context_set_ignore_unknown_options(parser, true);
	g_option_context_set_strict_posix(parser, leading_only);
	return run_parser(command, parser);
}

/* GLib leaves "--" in place when something that looks like an option follows it. */
static void drop_separator(struct command *command)
{
	for (int i = 1; i < command->argc; i++) {
		if (strcmp(command->argv[i], "--") == 0) {
			memmove(&command->argv[i], &command->argv[i + 1],
				(size_t)(command->argc-- - i) * sizeof(char *));
			return;
		}
	}
}

/* GLib does not take -n20, which is how people type it for tail(1). */
static void spell_out_lines(struct command *command, const GOptionEntry *options)
{
	while (options && options->long_name && options->short_name != 'n')
		options++;
	for (int i = 1; options && options->long_name && i < command->argc; i++) {
		const char *word = command->argv[i];
		g_autofree char *spelt = NULL;

		if (!g_str_has_prefix(word, "-n") || !g_ascii_isdigit(word[2]))
			continue;
		spelt = g_strdup_printf("--%s=%s", options->long_name, word + 2);
		command->argv[i] = (char *)g_intern_string(spelt);
	}
}

bool command_parse(struct command *command, const GOptionEntry *options, int min, int max)
{
	g_autofree char *name = g_strconcat("backtrail ", command->verb->name, NULL);
	g_autoptr(GOptionContext) parser = g_option_context_new(command->verb->arguments);
	bool parsed;

	if (asks_for_options(command))
		exit_with_options(command, options);
	g_option_context_set_main_group(
		parser, g_option_group_new(NULL, NULL, NULL, command->filters.context, NULL));
	if (command->filters.entries)
		g_option_context_add_main_entries(parser, command->filters.entries, NULL);
	if (options)
		g_option_context_add_main_entries(parser, options, NULL);
	g_option_context_set_summary(parser, command->verb->summary);
	g_option_context_set_description(parser, command->details);
	spell_out_lines(command, options);
	g_set_prgname(name);
	parsed = run_parser(command, parser);
	g_set_prgname("backtrail");
	if (!parsed)
		return false;
	drop_separator(command);
	if (command->argc - 1 < min)
		command_misused(command, "expected %s", command->verb->arguments);
	else if (command->argc - 1 > max)
		command_misused(command, "unexpected argument '%s'", command->argv[max + 1]);
	return command->argc - 1 >= min && command->argc - 1 <= max;
}

int command_misused(const struct command *command, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list list;

	va_start(list, format);
	text = g_strdup_vprintf(format, list);
	va_end(list);
	log_error("%s", text);
	fprintf(stderr, "Try 'backtrail %s%s--help'.\n", command->verb ? command->verb->name : "",
		command->verb ? " " : "");
	return EXIT_USAGE;
}

int command_failed(const GError *error)
{
	log_error("%s", error->message);
	return EXIT_FAILURE;
}

int command_finish(struct command *command, int status)
{
	g_free(command->store);
	g_free(command->socket);
	g_free(command->color);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	log_error("cannot write the output: %s", g_strerror(errno));
	return EXIT_FAILURE;
}
