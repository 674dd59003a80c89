/* The verbs that make ID.db: import, decode and decode-stage. */
#include <stdlib.h>

#include "common/cli/fetch_request.h"
#include "common/cli/terminal.h"
#include "common/session/session_facts.h"
#include "daemon/worker/decode/decode.h"
#include "daemon/worker/import/import.h"
#include "daemon/worker/verbs/decoding.h"
#include "daemon/worker/verbs/verbs.h"

static int conclude(const struct command *command, const struct store *store, int64_t id,
		    const GError *error)
{
	store_sweep(store);
	if (error)
		return command_failed(error);
	decoding_report(store, id, command->json);
	if (!command->json)
		say(STYLE_PLAIN, "%s\n", store->bundle ?: session_argument(store, id).text);
	return EXIT_SUCCESS;
}

int verb_import(struct command *command)
{
	AUTO_DECODING struct decoding decoding = { 0 };
	g_autofree char *store_path = NULL;
	AUTO(store) struct store *store = NULL;
	AUTO(stage) struct stage *stage = NULL;
	g_autoptr(GError) error = NULL;
	int64_t id = 0;

	command->details =
		"PATH may be the directory that 'perf record --kcore' makes, or - for standard input.\nPrints the new session's id.";
	if (!decoding_parse(&decoding, command, 1))
		return EXIT_USAGE;
	store_path = store_choose(command->store, true);
	store = store_open(store_path, true, &error);
	if (!store)
		return command_failed(error);
	stage = import_session(store, command->argv[1], &decoding.options, &error);
	if (stage && decoding_run(&decoding, stage, &error))
		id = stage->id;
	g_clear_pointer(&stage, stage_free);
	return conclude(command, store, id, error);
}

static bool decode_again(struct decoding *decoding, const struct store *store, int64_t id,
			 GError **error)
{
	enum session_state state = store_state(store, id);
	g_autofree char *previous_db = store_file(store, id, "db");
	const char *servers = g_getenv("DEBUGINFOD_URLS");
	AUTO(stage) struct stage *stage = NULL;

	if (state == SESSION_SAVING)
		return fail(error, "session %" PRId64 " is still being saved", id);
	decoding->options.previous_db = state == SESSION_DECODED ? previous_db : NULL;
	decoding->options.debuginfod = servers && *servers;
	stage = stage_new_decode(store, id, error);
	return stage && decoding_run(decoding, stage, error);
}

int verb_decode(struct command *command)
{
	AUTO_DECODING struct decoding decoding = { 0 };
	AUTO(store) struct store *store = NULL;
	g_autoptr(GError) error = NULL;
	int64_t id;

	command->details =
		"Binaries that an earlier decode found are used again. If DEBUGINFOD_URLS is set, missing ones\nare fetched from there.";
	if (!decoding_parse(&decoding, command, 1))
		return EXIT_USAGE;
	store = session_locate(command->store, command->argv[1], &id, &error);
	if (!store)
		return worker_failed(command, error);
	decode_again(&decoding, store, id, &error);
	return conclude(command, store, id, error);
}

/* Those of the trigger's process come first. */
static void ask_for_names(void)
{
	g_autoptr(sqlite3) db = sql_open(STAGE_DB, &session_format, NULL);
	g_autoptr(sqlite3_stmt) images = NULL;

	if (db)
		images = sql_query(
			db, NULL,
			"SELECT id FROM images WHERE stripped AND kind = 'file' AND build_id NOT NULL"
			" AND id IN (SELECT image_id FROM functions WHERE symbol IS NULL) ORDER BY path NOT IN"
			" (SELECT path FROM mappings WHERE pid IN (SELECT pid FROM triggers)), id LIMIT ?",
			"i", MAX_FETCHED_BUILDS);
	for (unsigned i = 0; images && sql_next(images); i++)
		fprintf(stderr, "%s %" PRId64, i ? "" : NAMES_WANTED, sql_int64(images, 0, 0));
}

/* For the journal, since the daemon does not open what the worker wrote. */
static void tell_facts(void)
{
	AUTO(session) struct session *session = session_open_file(STAGE_DB, NULL);
	AUTO_FACTS struct facts facts = { 0 };

	if (session)
		session_read_facts(session, &facts);
	facts_reply(&facts, stderr);
}

int verb_decode_stage(struct command *command)
{
	AUTO_DECODING struct decoding decoding = { 0 };
	g_autoptr(GError) error = NULL;

	if (!decoding_parse(&decoding, command, 0))
		return EXIT_USAGE;
	decoding.options.progress = false;
	decoding.options.is_early = decoding.is_early;
	if (!decode_stage(".", &decoding.options, &error))
		return command_failed(error);
	tell_facts();
	ask_for_names();
	return EXIT_SUCCESS;
}
