#include <stdlib.h>
#include <string.h>

#include "client/support/complete.h"
#include "client/support/verbs.h"

static const struct verb verbs[] = {
	{ "status", "", "Show what the daemon is recording", verb_status },
	{ "doctor", "", "Say why this machine cannot trace, and try it", verb_doctor },
	{ "trigger", "", "Take a snapshot, now or when a rule fires", verb_trigger },
	{ "pause", "", "Give the trace hardware to another tool", verb_pause },
	{ "resume", "", "Take the trace hardware back", verb_resume },
	{ "import", "PATH", "Make a session from a perf.data, a snapshot, a *.spe or a bundle",
	  verb_in_worker },
	{ "decode", "SESSION", "Decode a session again", verb_in_worker },
	{ "list", NULL, "List the sessions", verb_list },
	{ "watch", "", "Print each new session, or run a command for it", verb_watch },
	{ "show", "SESSION", "Show why a session was made, its stack, and what it covers",
	  verb_show },
	{ "keep", "SESSION...", "Exempt sessions from retention", verb_keep },
	{ "delete", "SESSION...", "Remove sessions", verb_delete },
	{ "tail", "SESSION", "Show the last calls before the trigger", verb_tail },
	{ "tree", "SESSION", "Show the tree of calls, with loops folded", verb_tree },
	{ "stack", "SESSION", "Show the stack at one moment", verb_stack },
	{ "top", "SESSION", "Show the functions that ran most", verb_top },
	{ "latency", "SESSION FUNCTION", "Show how long a function took, and why", verb_latency },
	{ "memory", "SESSION", "Show the loads and stores that cost most, by SPE", verb_memory },
	{ "branches", "SESSION", "Show the branches that were mispredicted, by SPE",
	  verb_branches },
	{ "diff", "SESSION SESSION", "Show what is new, gone or slower in the second", verb_diff },
	{ "maps", "SESSION", "Show the code that was mapped", verb_maps },
	{ "sql", "SESSION QUERY", "Ask one session, or all, in SQL", verb_sql },
	{ "insns", "SESSION", "Show instructions, with their source lines", verb_in_worker },
	{ "packets", "SESSION", "Show the packets of trace or of SPE", verb_in_worker },
	{ "gdb", "SESSION [-- GDB-ARGUMENT...]", "Open gdb at the trigger, to run backwards",
	  verb_in_worker },
	{ "export", "SESSION --format FORMAT", "Write a session for another tool", verb_export },
	{ "events", "[PATTERN]", "List what this CPU can count", verb_events },
	{ "characterize", "-- COMMAND", "Count every event over runs of a command",
	  verb_characterize },
	{ "push", "--url URL", PUSH_SUMMARY, verb_push },
};

static void print_help(FILE *out)
{
	fputs("Usage: backtrail [OPTION...] VERB [ARGUMENT...]\n\n"
	      "Ask what ran just before something went wrong.\n\nVerbs:\n",
	      out);
	for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
		fprintf(out, "  %-13s %s\n", verbs[i].name, verbs[i].summary);
	fputs("\nOptions, before or after the verb:\n", out);
	command_print_globals(out);
	fputs("  --help          Describe a verb\n"
	      "  --version       Print the version\n\n"
	      "A SESSION is an id, 'last', or the path of a bundle. Start with 'backtrail show last'.\n",
	      out);
}

static const struct verb *find_verb(const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
		if (g_ascii_strcasecmp(verbs[i].name, name) == 0)
			return &verbs[i];
	return NULL;
}

static int dispatch(struct command *command)
{
	static const char *const help[] = { "--help", "-h", "help", NULL };
	char **argv;

	if (command->argc > 1 && strcmp(command->argv[1], "--complete") == 0)
		return complete(verbs, G_N_ELEMENTS(verbs), command->argv + 2);
	if (!command_parse_globals(command, true))
		return EXIT_USAGE;
	argv = ++command->argv;
	if (--command->argc < 1) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[0], "--version") == 0) {
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	}
	if (g_strv_contains(help, argv[0])) {
		if (command->argc == 1) {
			print_help(stdout);
			return EXIT_SUCCESS;
		}
		argv[0] = argv[1];
		argv[1] = "--help";
	}
	command->verb = find_verb(argv[0]);
	if (!command->verb)
		return command_misused(command, "there is no %s '%.*s'",
				       argv[0][0] == '-' ? "option" : "verb",
				       (int)strcspn(argv[0], "="), argv[0]);
	return command->verb->run(command);
}

int main(int argc, char **argv)
{
	struct command command = { .argc = argc, .argv = argv };

	program_begin("backtrail");
	return command_finish(&command, dispatch(&command));
}
