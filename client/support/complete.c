/* `backtrail --complete WORD...`: what may stand in place of the last word, for the shells.
 *
 * It prints "CANDIDATE<tab>DESCRIPTION" lines, and ":files" or ":directories" where the shell
 * should add those. Each verb lists the table of options that makes its --help, so there is no
 * second list of them.
 */
#include "client/support/complete.h"

#include <stdlib.h>
#include <string.h>

#include "client/support/listing.h"
#include "common/cli/export_format.h"

#define MAX_SESSIONS 200

struct option {
	char *letter, *name, *value, *summary; /* "-o", "--output", "FILE"; each may be empty */
};

/* What the words before the last one have said. */
struct command_line {
	const struct verb *verbs, *verb;
	size_t n_verbs;
	GPtrArray *options;
	const struct option *pending; /* whose value comes next */
	char *store;
	unsigned n_arguments;
	bool options_ended;
	const char *prefix;
};

static void option_free(void *data)
{
	struct option *option = data;

	g_free(option->letter);
	g_free(option->name);
	g_free(option->value);
	g_free(option->summary);
	g_free(option);
}

static const struct option *find_option(const struct command_line *line, const char *word)
{
	for (unsigned i = 0; *word && i < line->options->len; i++) {
		const struct option *option = line->options->pdata[i];

		if (strcmp(option->name, word) == 0 || strcmp(option->letter, word) == 0)
			return option;
	}
	return NULL;
}

/* @list is what LIST_OPTIONS prints. */
static void add_options(struct command_line *line, const char *list)
{
	g_auto(GStrv) rows = g_strsplit(list, "\n", 0);

	for (char **row = rows; *row; row++) {
		g_auto(GStrv) fields = g_strsplit(*row, "\t", 4);
		struct option *option;

		if (g_strv_length(fields) < 4 || find_option(line, fields[1]))
			continue;
		option = g_new(struct option, 1);
		*option = (struct option){ g_strdup(fields[0]), g_strdup(fields[1]),
					   g_strdup(fields[2]), g_strdup(fields[3]) };
		g_ptr_array_add(line->options, option);
	}
}

/* In a process of its own, since the verb may belong to another program. */
static void add_verb_options(struct command_line *line, const char *variant)
{
	const char *argv[] = { "/proc/self/exe", line->verb->name, LIST_OPTIONS, variant, NULL };
	g_autofree char *list = NULL;

	if (g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &list,
			 NULL, NULL, NULL))
		add_options(line, list);
}

static void take_verb(struct command_line *line, const char *word)
{
	g_ptr_array_set_size(line->options, 0);
	for (size_t i = 0; i < line->n_verbs; i++)
		if (g_ascii_strcasecmp(line->verbs[i].name, word) == 0)
			line->verb = &line->verbs[i];
	if (!line->verb)
		return;
	add_verb_options(line, NULL);
	/* The formats that the worker writes have options of their own. */
	if (find_option(line, "--format"))
		add_verb_options(line, "--format=bundle");
}

/* The shell has not expanded the word, and nothing in it may run. */
static char *typed_path(const char *word)
{
	g_autofree char *path = g_shell_unquote(word, NULL);

	if (path && g_str_has_prefix(word, "~/"))
		return g_build_filename(g_get_home_dir(), path + 1, NULL);
	return g_steal_pointer(&path);
}

static void take_word(struct command_line *line, const char *word)
{
	const struct option *pending = g_steal_pointer(&line->pending);
	const struct option *option = line->options_ended ? NULL : find_option(line, word);

	if (pending && strcmp(pending->name, "--store") == 0) {
		g_free(line->store);
		line->store = typed_path(word);
	} else if (pending || option) {
		line->pending = !pending && *option->value ? option : NULL;
	} else if (strcmp(word, "--") == 0) {
		line->options_ended = true;
	} else if (*word == '-' && word[1] && !line->options_ended) {
		return;
	} else if (line->n_arguments++ == 0) {
		take_verb(line, word);
	}
}

static void offer(const struct command_line *line, const char *candidate, const char *description)
{
	g_autofree char *safe = text_escape(description);

	if (g_str_has_prefix(candidate, line->prefix))
		printf("%s\t%s\n", candidate, safe);
}

/* Only the newest, so that a key press never waits for a large store. */
static void offer_sessions(const struct command_line *line)
{
	g_autofree char *path = store_choose(line->store, false);
	AUTO(store) struct store *store = store_open(path, false, NULL);
	g_autoptr(GArray) ids = store ? store_list(store, NULL) : NULL;
	unsigned offered = 0;

	offer(line, "last", "The newest session");
	for (unsigned i = ids ? ids->len : 0; i > 0 && offered < MAX_SESSIONS; i--) {
		int64_t id = g_array_index(ids, int64_t, i - 1);
		g_autofree char *name = g_strdup_printf("%" PRId64, id), *description = NULL;
		AUTO(listing)
		struct listing *listing =
			g_str_has_prefix(name, line->prefix) ? listing_open(store, id) : NULL;

		if (!listing)
			continue;
		description = g_strdup_printf("%.19s %s", listing->time ?: "-",
					      listing->reason ?: listing->origin ?: listing->state);
		offer(line, name, description);
		offered++;
	}
}

static void offer_formats(const struct command_line *line)
{
	for (size_t i = 0; i < N_EXPORT_KINDS; i++)
		offer(line, export_formats[i].name, export_formats[i].summary);
}

/* @list is as "auto|always|never". */
static void offer_choices(const struct command_line *line, const char *list)
{
	g_auto(GStrv) choices = g_strsplit(list, "|", -1);

	for (char **choice = choices; *choice; choice++)
		offer(line, *choice, "");
}

/* @kind is the word that --help has in this place. */
static void offer_value(const struct command_line *line, const char *kind)
{
	if (g_str_has_prefix(kind, "SESSION")) {
		offer_sessions(line);
		if (strcmp(line->verb->name, "sql") == 0)
			offer(line, "all", "Every session");
		/* It may be a bundle, but ids should not drown among file names. */
		if (*line->prefix && !g_ascii_isdigit(*line->prefix) &&
		    !g_str_has_prefix("last", line->prefix))
			puts(":files");
	} else if (strcmp(kind, "DIR") == 0) {
		puts(":directories");
	} else if (strcmp(kind, "FILE") == 0 || strcmp(kind, "PATH") == 0) {
		puts(":files");
	} else if (strcmp(kind, "FORMAT") == 0) {
		offer_formats(line);
	} else if (strchr(kind, '|')) {
		offer_choices(line, kind);
	}
}

static void offer_argument(const struct command_line *line)
{
	g_auto(GStrv) kinds = g_strsplit(line->verb->arguments ?: "", " ", 2);

	if (line->options_ended && g_strcmp0(kinds[0], "--") == 0)
		puts(":files");
	else if (kinds[0] && (line->n_arguments == 1 || g_str_has_suffix(kinds[0], "...")))
		offer_value(line, kinds[0]);
}

static void offer_all(const struct command_line *line)
{
	if (line->pending) {
		offer_value(line, line->pending->value);
	} else if (*line->prefix == '-' && !line->options_ended) {
		for (unsigned i = 0; i < line->options->len; i++) {
			const struct option *option = line->options->pdata[i];

			offer(line, option->name, option->summary);
		}
	} else if (line->verb) {
		offer_argument(line);
	} else if (!line->n_arguments) {
		for (size_t i = 0; i < line->n_verbs; i++)
			offer(line, line->verbs[i].name, line->verbs[i].summary);
	}
}

/* "--format=x" becomes two words. bash has made three of it, or two of "--format=". */
static GStrv split_words(char **words)
{
	g_autoptr(GStrvBuilder) split = g_strv_builder_new();

	for (; *words; words++) {
		g_auto(GStrv) parts = g_strsplit(*words, "=", 2);

		if (g_str_has_prefix(*words, "--"))
			g_strv_builder_addv(split, (const char **)parts);
		else if (strcmp(*words, "=") != 0)
			g_strv_builder_add(split, *words);
		else if (!words[1])
			g_strv_builder_add(split, "");
	}
	return g_strv_builder_end(split);
}

int complete(const struct verb *verbs, size_t n_verbs, char **typed)
{
	g_auto(GStrv) words = split_words(typed);
	g_autoptr(GString) globals = g_string_new(NULL);
	g_autoptr(GPtrArray) options = g_ptr_array_new_with_free_func(option_free);
	struct command_line line = { verbs, .n_verbs = n_verbs, .options = options };
	char **word = words;

	command_list_globals(globals);
	g_string_append(globals, "\t--version\t\tPrint the version\n");
	add_options(&line, globals->str);
	for (; word[0] && word[1]; word++)
		take_word(&line, *word);
	line.prefix = *word ?: "";
	offer_all(&line);
	g_free(line.store);
	return EXIT_SUCCESS;
}
