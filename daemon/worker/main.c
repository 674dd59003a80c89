/* backtrail-worker: whatever needs trace or ELF, run for the client or, confined, for the daemon.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/verbs/verbs.h"

static const struct verb verbs[] = {
	{ "import", "PATH",
	  "Make a session from a perf.data, an Arm snapshot, a branch list or a bundle",
	  verb_import },
	{ "decode", "SESSION", "Decode a session again", verb_decode },
	{ "insns", "SESSION", "Show instructions, with their source lines", verb_insns },
	{ "packets", "SESSION", "Show the trace's packets", verb_packets },
	{ "gdb", "SESSION [-- GDB-ARGUMENT...]", "Open gdb at the trigger, to run backwards",
	  verb_gdb },
	{ "gdb-server", "SESSION", "Serve a session to gdb, on standard input and output",
	  verb_gdb_server },
	{ "export", "SESSION --format FORMAT", "Write a session for another tool",
	  verb_export_trace },
	{ "decode-stage", "", "Decode the stage that is the working directory", verb_decode_stage },
	{ "find-function", "NAME", "Tell the daemon where to probe the ELF file on standard input",
	  verb_find_function },
	{ "survey", "SESSION", "Count the bytes and timestamps of each stream, for doctor",
	  verb_survey },
	{ "open-bundle", "PATH", "Print the store and the id under which a bundle is cached",
	  verb_open_bundle },
};

static void print_help(FILE *out)
{
	fputs("Usage: backtrail-worker [OPTION...] VERB [ARGUMENT...]\n\n"
	      "backtrail and backtraild run this program; there is no need to run it by hand.\n\n",
	      out);
	for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
		fprintf(out, "  %-13s %s\n", verbs[i].name, verbs[i].summary);
}

static int dispatch(struct command *command)
{
	g_autoptr(GError) error = NULL;
	const char *name;

	if (!ocsd_check_library(&error))
		return command_failed(error);
	if (!command_parse_globals(command, true))
		return EXIT_USAGE;
	name = --command->argc > 0 ? *++command->argv : "";
	for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++) {
		if (strcmp(verbs[i].name, name) == 0) {
			command->verb = &verbs[i];
			return verbs[i].run(command);
		}
	}
	if (strcmp(name, "--version") == 0) {
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	}
	if (strcmp(name, "--help") == 0) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	print_help(stderr);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	struct command command = { .argc = argc, .argv = argv };

	program_begin("backtrail");
	return command_finish(&command, dispatch(&command));
}
