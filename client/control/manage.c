/* `keep` and `delete`. They work on the store itself, so they need the right to write it. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "client/support/verbs.h"
#include "client/support/view.h"

enum action { KEEP, RELEASE, DELETE };

/* All names are resolved first, so that a mistake in one changes nothing. */
static GArray *resolve_all(const struct command *command, const struct store *store, GError **error)
{
	g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int64_t));
	int64_t id;

	for (int i = 1; i < command->argc; i++) {
		if (!store_resolve(store, command->argv[i], &id, error)) {
			if ((*error)->code == EINVAL) {
				g_clear_error(error);
				set_error(error, EINVAL,
					  "'%s' is no session of the store: give an id or 'last'",
					  command->argv[i]);
			}
			return NULL;
		}
		g_array_append_val(ids, id);
	}
	return g_steal_pointer(&ids);
}

static int apply(const struct command *command, enum action action)
{
	g_autofree char *path = store_choose(command->store, false);
	g_autoptr(GError) error = NULL;
	AUTO(store) struct store *store = store_open(path, false, &error);
	g_autoptr(GArray) ids = store ? resolve_all(command, store, &error) : NULL;
	struct json_stream rows = { .out = stdout };

	if (!ids)
		return session_failed(command, error);
	for (unsigned i = 0; i < ids->len; i++) {
		int64_t id = g_array_index(ids, int64_t, i);
		json_object *row;

		if (!(action == DELETE ? store_delete(store, id, DELETE_ALWAYS, &error)
				       : store_set_kept(store, id, action == KEEP, &error)))
			break;
		if (!command->json)
			continue;
		row = json_object_new_object();
		json_set_int(row, "id", id);
		json_set_bool(row, action == DELETE ? "deleted" : "kept", action != RELEASE);
		json_stream_add(&rows, row);
	}
	if (action == DELETE)
		store_sweep(store);
	if (command->json)
		json_stream_end(&rows);
	return error ? command_failed(error) : EXIT_SUCCESS;
}

int verb_keep(struct command *command)
{
	gboolean undo = false;
	const GOptionEntry options[] = {
		{ "undo", 0, 0, G_OPTION_ARG_NONE, &undo, "Let retention remove them again", NULL },
		{ 0 },
	};

	return command_parse(command, options, 1, INT_MAX) ? apply(command, undo ? RELEASE : KEEP)
							   : EXIT_USAGE;
}

int verb_delete(struct command *command)
{
	return command_parse(command, NULL, 1, INT_MAX) ? apply(command, DELETE) : EXIT_USAGE;
}
