/* Announces sessions as they are decoded. It follows the store, so it needs no daemon, and sees
 * imports too. inotify only says when to look.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "client/support/listing.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "common/session/session_facts.h"

/* For a store that does not exist yet, or that another machine writes. */
#define LOOK_EVERY_MS 1000
#define FROM_NOW INT64_MIN
#define NO_LIMIT INT64_MAX

struct session_watch {
	const struct command *command;
	const struct store *store;
	const char *hook;
	gint64 after, count;
	GHashTable *known; /* by id: the enum session_state that needs no announcing */
};

static void print_line(const struct listing *listing, char *const *facts)
{
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "%" PRId64 "  %.19s%s  %s  %s", listing->id, listing->time ?: "-",
			listing->time ? "Z" : "", listing->state, listing_rule(listing) ?: "-");
	if (facts[FACT_PID])
		g_string_append_printf(line, "  %s (pid %s%s%s)",
				       facts[FACT_PROCESS] ?: "a process", facts[FACT_PID],
				       facts[FACT_UNIT] ? ", " : "", facts[FACT_UNIT] ?: "");
	if (facts[FACT_FRAME])
		g_string_append_printf(line, " in %s", facts[FACT_FRAME]);
	say(STYLE_PLAIN, "%s  %s\n", line->str,
	    listing->problem ?: listing->reason ?: listing->origin ?: "-");
}

static void print_object(const struct listing *listing, char *const *facts)
{
	json_object *row = json_object_new_object();

	json_set_int(row, "id", listing->id);
	json_set_text(row, "state", listing->state);
	json_set_text(row, "problem", listing->problem);
	json_set_text(row, "host", listing->host);
	json_set_text(row, "time", listing->time);
	json_set_text(row, "rule", listing_rule(listing));
	json_set_text(row, "reason", listing->reason);
	json_set_id(row, "pid", facts[FACT_PID] ? g_ascii_strtoll(facts[FACT_PID], NULL, 10) : -1);
	json_set_text(row, "process", facts[FACT_PROCESS]);
	json_set_text(row, "unit", facts[FACT_UNIT]);
	json_set_text(row, "signal", facts[FACT_SIGNAL]);
	json_set_text(row, "frame", facts[FACT_FRAME]);
	json_print(stdout, row);
}

/* What is unknown is empty, so that nothing inherited can stand in for it. */
static GStrv with_fact(GStrv environment, const char *name, const char *value)
{
	g_autofree char *text = fact_text(value ?: "");

	return g_environ_setenv(environment, name, text, true);
}

static GStrv hook_environment(const struct listing *listing, char *const *facts)
{
	g_autofree char *id = g_strdup_printf("%" PRId64, listing->id);
	GStrv all =
		g_environ_setenv(g_get_environ(), "BACKTRAIL_STORE", listing->store->path, true);

	all = with_fact(all, "BACKTRAIL_SESSION", id);
	all = with_fact(all, "BACKTRAIL_STATE", listing->state);
	all = with_fact(all, "BACKTRAIL_PROBLEM", listing->problem);
	all = with_fact(all, "BACKTRAIL_HOST", listing->host);
	all = with_fact(all, "BACKTRAIL_TIME", listing->time);
	all = with_fact(all, "BACKTRAIL_RULE", listing_rule(listing));
	all = with_fact(all, "BACKTRAIL_REASON", listing->reason);
	for (int fact = 0; fact < N_FACTS; fact++)
		all = with_fact(all, fact_name((enum fact)fact), facts[fact]);
	return all;
}

static void print_to_stderr(UNUSED void *context)
{
	dup2(STDERR_FILENO, STDOUT_FILENO);
}

/* The shell gets the user's text and no other. Its output must not get among the JSON. */
static void run_hook(const struct session_watch *watch, const struct listing *listing,
		     char *const *facts)
{
	const char *argv[] = { "/bin/sh", "-c", "--", watch->hook, NULL };
	g_auto(GStrv) environment = hook_environment(listing, facts);
	g_autoptr(GError) error = NULL;
	int status;

	if (!g_spawn_sync(NULL, (char **)argv, environment, G_SPAWN_DEFAULT,
			  watch->command->json ? print_to_stderr : NULL, NULL, NULL, NULL, &status,
			  &error) ||
	    !g_spawn_check_wait_status(status, &error))
		log_warning("the command failed for session %" PRId64 ": %s", listing->id,
			    error->message);
}

static bool announce(struct session_watch *watch, int64_t id, GError **error)
{
	AUTO(listing) struct listing *listing = listing_open(watch->store, id);
	AUTO_FACTS struct facts facts = { 0 };

	if (!listing)
		return true;
	if (listing->session)
		session_read_facts(listing->session, &facts);
	listing_complete(listing, watch->store, NULL, NULL);
	(watch->command->json ? print_object : print_line)(listing, facts.values);
	if (fflush(stdout) != 0)
		return fail_errno(error, "cannot write the output");
	if (watch->hook)
		run_hook(watch, listing, facts.values);
	watch->count--;
	return true;
}

/* A session that failed is announced again if a later decode succeeds. */
static bool look(struct session_watch *watch, bool is_first, GError **error)
{
	g_autoptr(GArray) ids = store_list(watch->store, error);
	g_autoptr(GHashTable) before = g_steal_pointer(&watch->known);

	watch->known = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; ids && i < ids->len && watch->count; i++) {
		const int64_t id = g_array_index(ids, int64_t, i);
		const enum session_state old =
			before ? GPOINTER_TO_INT(g_hash_table_lookup(before, GSIZE_TO_POINTER(id)))
			       : SESSION_ABSENT;
		const enum session_state state =
			old == SESSION_DECODED ? old : store_state(watch->store, id);
		const bool is_news = !is_first || (watch->after != FROM_NOW && id > watch->after);

		if (state != SESSION_DECODED && state != SESSION_FAILED)
			continue;
		g_hash_table_insert(watch->known, GSIZE_TO_POINTER(id), GINT_TO_POINTER(state));
		if (state != old && is_news && !announce(watch, id, error))
			return false;
	}
	return ids;
}

static void follow_store(struct session_watch *watch, GError **error)
{
	AUTO_FD int notices = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	char ignored[4 * KIB];

	for (bool is_first = true;; is_first = false) {
		inotify_add_watch(notices, watch->store->path, IN_CREATE | IN_MOVED_TO);
		if (!look(watch, is_first, error) || !watch->count)
			return;
		if (is_first)
			fprintf(stderr, "Waiting for new sessions.\n");
		poll(&(struct pollfd){ notices, .events = POLLIN }, 1, LOOK_EVERY_MS);
		while (read(notices, ignored, sizeof(ignored)) > 0)
			;
	}
}

int verb_watch(struct command *command)
{
	struct session_watch watch = { command, .after = FROM_NOW, .count = NO_LIMIT };
	g_autofree char *hook = NULL, *path = NULL;
	const GOptionEntry options[] = {
		{ "exec", 0, 0, G_OPTION_ARG_FILENAME, &hook,
		  "Run this with /bin/sh for each session", "COMMAND" },
		{ "after", 0, 0, G_OPTION_ARG_INT64, &watch.after,
		  "Begin with the sessions that there are after this one", "ID" },
		{ "count", 0, 0, G_OPTION_ARG_INT64, &watch.count, "End after this many", "N" },
		{ 0 },
	};
	AUTO(store) struct store *store = NULL;
	g_autoptr(GError) error = NULL;

	command->details =
		"COMMAND finds these in its environment, each after BACKTRAIL_: STORE, SESSION, STATE, PROBLEM,\n"
		"HOST, TIME, RULE, REASON, PID, PROCESS, UNIT, SIGNAL and FRAME. Put double quotes around them.";
	if (!command_parse(command, options, 0, 0))
		return EXIT_USAGE;
	if (watch.count < 1)
		return command_misused(command, "--count must be at least 1");
	if (watch.after < 0 && watch.after != FROM_NOW)
		return command_misused(command, "--after cannot be negative");
	if (hook && !*hook)
		return command_misused(command, "--exec needs a command");
	path = store_choose(command->store, false);
	store = store_open(path, false, &error);
	if (!store)
		return command_failed(error);
	warn_if_no_store(command, store);
	watch.store = store;
	watch.hook = hook;
	follow_store(&watch, &error);
	g_hash_table_unref(watch.known);
	return error ? command_failed(error) : EXIT_SUCCESS;
}
