/* One run of the client: the verb, the options that every verb takes, and the arguments. */
#pragma once

#include "common/base/util.h"

struct command;

struct verb {
	const char *name;
	const char *arguments; /* for --help, such as "SESSION QUERY" */
	const char *summary;
	int (*run)(struct command *command); /* returns the exit status */
};

/* Options that several verbs share. Their callbacks are given @context. */
struct option_table {
	const GOptionEntry *entries;
	void *context;
};

/* In place of --help: print each option as its letter, name, kind of value and description, with
 * tabs between them. Completion reads this.
 */
#define LIST_OPTIONS "--list-options"

struct command {
	const struct verb *verb;
	char *store, *socket; /* as given by option, else NULL; the environment is not consulted */
	char *color;	      /* "auto", "always", "never" or NULL */
	gboolean json, no_pager;

	/* The verb and what follows it. After command_parse(): the verb and its arguments. */
	char **argv;
	int argc;

	/* A verb may set these before command_parse(). */
	struct option_table filters;
	const char *details; /* the end of --help */
};

/* Read the verb's @options, which may be NULL, and the global ones; --help prints and exits. Text
 * options should be G_OPTION_ARG_FILENAME, which passes any bytes in any locale. Returns false,
 * having said why, unless between @min and @max arguments remain: the verb then returns EXIT_USAGE.
 */
bool command_parse(struct command *command, const GOptionEntry *options, int min, int max);

/* Take the global options out of argv: those before the first argument, or else all of them. */
bool command_parse_globals(struct command *command, bool leading_only);
/* The lines of --help for the global options. */
void command_print_globals(FILE *out);
/* What LIST_OPTIONS prints for --help and the global options, added to @list. */
void command_list_globals(GString *list);

/* Say what is wrong, and return the exit status for it. */
int command_misused(const struct command *command, const char *format, ...) G_GNUC_PRINTF(2, 3);
int command_failed(const GError *error);

/* Release @command and flush the output. Returns @status, unless the output was lost. */
int command_finish(struct command *command, int status);
