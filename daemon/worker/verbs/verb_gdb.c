/* `gdb` checks what is asked and starts gdb, which runs `gdb-server` at the other end of a pipe. */
#include <stdlib.h>
#include <unistd.h>

#include "common/base/worker_path.h"
#include "common/session/filter.h"
#include "common/session/kept_core.h"
#include "common/session/thread_rank.h"
#include "daemon/worker/gdb/launch.h"
#include "daemon/worker/gdb/server.h"
#include "daemon/worker/verbs/verbs.h"

/* Only the core of the process that is shown. */
static char *find_core(struct session *session, const struct session_thread *thread)
{
	const struct session_thread *crashed = triggering_thread(session);

	return crashed && crashed->pid == thread->pid ? kept_core_find(session) : NULL;
}

static GStrv server_words(const struct session *session, const struct debuggee_choice *choice)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_autofree char *worker = worker_path();
	g_autofree char *id = g_strdup_printf("%" PRId64, session->id);
	g_autofree char *thread = g_strdup_printf("--thread=%" PRId64, choice->thread->id);
	g_autofree char *at = g_strdup_printf("--at=%" PRId64, choice->at_ns);

	g_strv_builder_add_many(words, worker, "--store", session->store->path, "gdb-server", id,
				thread, at, "--directory", choice->directory, NULL);
	if (choice->with_kernel)
		g_strv_builder_add(words, "--kernel");
	if (choice->core)
		g_strv_builder_add_many(words, "--core", choice->core, NULL);
	return g_strv_builder_end(words);
}

/* What fails here is said plainly, and not as a lost connection in gdb. */
static bool check_choice(struct session *session, struct debuggee_choice choice, GError **error)
{
	AUTO(debuggee) struct debuggee *debuggee = NULL;

	if (choice.core && access(choice.core, R_OK) < 0)
		return fail_errno(error, "cannot read %s", choice.core);
	choice.core = NULL;
	debuggee = debuggee_open(session, &choice, error);
	return debuggee;
}

static int debug_session(const struct command *command, struct filter *filter,
			 struct debuggee_choice choice, GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);
	g_autoptr(GPtrArray) threads =
		session ? choose_traced_threads(session, filter, error) : NULL;
	g_autofree char *kept_core = NULL, *directory = NULL;
	g_auto(GStrv) server = NULL;
	int status;

	if (!threads)
		return -1;
	choice.thread = threads->pdata[0];
	choice.at_ns = filter->until_ns;
	if (!check_choice(session, choice, error) || !(directory = gdb_directory_make(error)))
		return -1;
	kept_core = find_core(session, choice.thread);
	choice.core = choice.core ?: kept_core;
	choice.directory = directory;
	server = server_words(session, &choice);
	status = gdb_launch(directory, server, command->argv + 2, error);
	remove_tree(directory, NULL);
	return status;
}

int verb_gdb(struct command *command)
{
	AUTO(filter) struct filter *filter = filter_new();
	g_autofree char *core = NULL;
	gboolean kernel = false;
	const GOptionEntry entries[] = {
		{ "core", 0, 0, G_OPTION_ARG_FILENAME, &core,
		  "The crash's core, if systemd-coredump does not have it here", "FILE" },
		{ "kernel", 0, 0, G_OPTION_ARG_NONE, &kernel,
		  "Step through the kernel's instructions too", NULL },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;
	int status;

	filter->usable_sources = SOURCE_BIT(SOURCE_TRACE);
	command->filters = filter_options(filter);
	command->details =
		"gdb opens at the trigger, or at --until. The other filters choose the thread that it selects, and so\nthe process. Use reverse-step, reverse-next, reverse-finish and reverse-continue.";
	if (!command_parse(command, entries, 1, G_MAXINT - 1))
		return EXIT_USAGE;
	if (command->json)
		return command_misused(command,
				       "gdb has no JSON; its own --interpreter=mi goes after --");
	command->argv[command->argc] = NULL;
	status = debug_session(command, filter,
			       (struct debuggee_choice){ .with_kernel = kernel, .core = core },
			       &error);
	return status < 0 ? worker_failed(command, error) : status;
}

static bool serve_session(const struct command *command, int64_t thread_id,
			  struct debuggee_choice choice, GError **error)
{
	AUTO(session)
	struct session *session = session_open(command->store, command->argv[1], error);
	AUTO(debuggee) struct debuggee *debuggee = NULL;

	if (!session)
		return false;
	choice.thread = session_thread(session, thread_id);
	if (!choice.thread)
		return fail(error, "the session has no such thread");
	debuggee = debuggee_open(session, &choice, error);
	if (debuggee)
		gdb_serve(debuggee);
	return debuggee;
}

int verb_gdb_server(struct command *command)
{
	g_autofree char *core = NULL, *directory = NULL;
	gint64 thread_id = 0, at_ns = TIME_MAX;
	gboolean kernel = false;
	const GOptionEntry entries[] = {
		{ "thread", 0, 0, G_OPTION_ARG_INT64, &thread_id, "Its id in `threads`", "ID" },
		{ "at", 0, 0, G_OPTION_ARG_INT64, &at_ns, "Where to start", "NS" },
		{ "directory", 0, 0, G_OPTION_ARG_FILENAME, &directory, "For gdb's files", "DIR" },
		{ "core", 0, 0, G_OPTION_ARG_FILENAME, &core, "The core of the crash", "FILE" },
		{ "kernel", 0, 0, G_OPTION_ARG_NONE, &kernel, "With the kernel's code", NULL },
		{ 0 },
	};
	g_autoptr(GError) error = NULL;

	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	if (!directory)
		return command_misused(command, "expected --directory");
	return serve_session(command, thread_id,
			     (struct debuggee_choice){ NULL, kernel, at_ns, core, directory },
			     &error)
		       ? EXIT_SUCCESS
		       : worker_failed(command, error);
}
