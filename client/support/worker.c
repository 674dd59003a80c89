#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/support/verbs.h"
#include "common/base/worker_path.h"
#include "common/store/store.h"

/* Become @program, with the global options, then @verb if given, then the verb's own words. */
static int hand_over(struct command *command, const char *program, const char *verb)
{
	g_autoptr(GPtrArray) argv = g_ptr_array_new();
	g_autofree char *store = NULL;
	g_autoptr(GError) error = NULL;

	if (!command_parse_globals(command, false))
		return EXIT_USAGE;
	store = store_choose(command->store, strcmp(command->verb->name, "import") == 0);
	g_ptr_array_add(argv, (char *)program);
	g_ptr_array_add(argv, "--store");
	g_ptr_array_add(argv, store);
	if (command->json)
		g_ptr_array_add(argv, "--json");
	if (verb)
		g_ptr_array_add(argv, (char *)verb);
	if (command->no_pager)
		g_ptr_array_add(argv, "--no-pager");
	if (command->color) {
		g_ptr_array_add(argv, "--color");
		g_ptr_array_add(argv, command->color);
	}
	for (int i = 1; i < command->argc; i++)
		g_ptr_array_add(argv, command->argv[i]);
	g_ptr_array_add(argv, NULL);
	execv(program, (char **)argv->pdata);
	set_error_errno(&error, "cannot run %s", program);
	return command_failed(error);
}

int verb_in_worker(struct command *command)
{
	g_autofree char *program = worker_path();

	return hand_over(command, program, command->verb->name);
}

int verb_push(struct command *command)
{
	g_autofree char *program = push_path();

	return hand_over(command, program, NULL);
}
