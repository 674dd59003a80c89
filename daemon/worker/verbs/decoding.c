#include "daemon/worker/verbs/decoding.h"

#include <sched.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/cli/fetch_request.h"
#include "common/store/session_name.h"
#include "common/store/session_schema.h"
#include "daemon/worker/decode/decode.h"

#define MAX_THREADS 1024
#define MAX_WARNINGS 20

void decoding_clear(struct decoding *decoding)
{
	g_free(decoding->symfs);
	g_free(decoding->engine);
	g_free(decoding->debug_cache);
}

static int usable_cpus(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : MAX_THREADS;
}

static bool check_options(struct decoding *decoding, const struct command *command, int threads)
{
	const char *engine = decoding->engine ?: "fast";
	bool fast = g_ascii_strcasecmp(engine, "fast") == 0;

	if (!fast && g_ascii_strcasecmp(engine, "opencsd") != 0)
		return !command_misused(command, "--engine takes fast or opencsd, not '%s'",
					engine);
	if (threads < 1 || threads > MAX_THREADS)
		return !command_misused(command, "--threads takes 1 to %d", MAX_THREADS);
	if (decoding->symfs && !g_file_test(decoding->symfs, G_FILE_TEST_IS_DIR))
		return !command_misused(command, "--symfs: %s is not a directory", decoding->symfs);
	if (decoding->symfs) {
		g_autofree char *given = decoding->symfs;

		decoding->symfs = g_canonicalize_filename(given, NULL);
	}
	decoding->options = (struct decode_options){
		.engine = fast ? ENGINE_FAST : ENGINE_OPENCSD,
		.threads = (unsigned)threads,
		.symfs = decoding->symfs,
		.debug_cache = decoding->debug_cache ?: DEFAULT_DEBUG_CACHE,
		.progress = isatty(STDERR_FILENO),
	};
	return true;
}

bool decoding_parse(struct decoding *decoding, struct command *command, int arguments)
{
	int threads = usable_cpus();
	const GOptionEntry entries[] = {
		{ "symfs", 0, 0, G_OPTION_ARG_FILENAME, &decoding->symfs,
		  "Look for binaries under this copy of the traced machine's root", "DIR" },
		{ "engine", 0, 0, G_OPTION_ARG_FILENAME, &decoding->engine,
		  "The decoder (default: fast)", "fast|opencsd" },
		{ "threads", 0, 0, G_OPTION_ARG_INT, &threads,
		  "Decode on this many threads (default: one for each CPU)", "N" },
		{ "debug-cache", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME,
		  &decoding->debug_cache, NULL, NULL },
		{ "early", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &decoding->is_early, NULL,
		  NULL },
		{ 0 },
	};

	return command_parse(command, entries, arguments, arguments) &&
	       check_options(decoding, command, threads);
}

/* If it fails, so does the whole decode, which says why; or else the session gains nothing by it.
 */
static void decode_early(struct decode_options options, const struct stage *stage)
{
	g_autoptr(GError) ignored = NULL;

	options.is_early = true;
	options.progress = false;
	if (decode_stage(stage->path, &options, &ignored) && stage_publish_images(stage, NULL))
		stage_publish_early(stage, NULL);
}

bool decoding_run(struct decoding *decoding, const struct stage *stage, GError **error)
{
	g_autoptr(GError) cause = NULL;

	decoding->options.pool = stage->store->pool;
	if (stage_wants_early(stage))
		decode_early(decoding->options, stage);
	if (decode_stage(stage->path, &decoding->options, &cause) &&
	    stage_publish_images(stage, &cause) && stage_publish_db(stage, &cause))
		return true;
	if (store_check_present(stage->store, stage->id, &cause))
		store_mark_failed(stage->store, stage->id, cause->message, NULL);
	return fail(error, "cannot decode %s: %s", session_name(stage->store, stage->id).text,
		    cause->message);
}

static void report_warnings(sqlite3 *db, const char *argument, json_object *warnings)
{
	g_autoptr(sqlite3_stmt) texts = sql_query(
		db, NULL,
		SELECT_OTHER_NOTES " UNION ALL SELECT DISTINCT"
				   " iif(instr(problem, path), problem, path || ': ' || problem)"
				   ", NULL FROM images WHERE problem IS NOT NULL",
		"");
	unsigned count = 0;

	while (texts && sql_next(texts)) {
		const char *text = sql_text(texts, 0, "");

		if (++count <= MAX_WARNINGS)
			log_warning("%s", text);
		json_object_array_add(warnings, json_text(text));
	}
	if (count > MAX_WARNINGS)
		log_warning("there are %u more warnings: 'backtrail show %s' has them",
			    count - MAX_WARNINGS, argument);
}

static void report_totals(sqlite3 *db, json_object *report)
{
	g_autoptr(sqlite3_stmt) totals =
		sql_query(db, NULL,
			  "SELECT sum(ranges) AS ranges, sum(instructions) AS instructions,"
			  " (SELECT count(*) FROM gaps) AS gaps FROM streams",
			  "");

	if (!totals || !sql_next(totals))
		return;
	for (int i = 0; i < sqlite3_column_count(totals); i++)
		json_set_int(report, sqlite3_column_name(totals, i), sql_int64(totals, i, 0));
}

void decoding_report(const struct store *store, int64_t id, bool json)
{
	g_autofree char *path = store_file(store, id, "db");
	g_autoptr(sqlite3) db = sql_open(path, &session_format, NULL);
	g_autoptr(json_object) report = json_object_new_object();

	json_set_int(report, "id", id);
	if (store->bundle)
		json_set_text(report, "bundle", store->bundle);
	json_set_text(report, "state", session_state_name(store_state(store, id)));
	if (db && json)
		report_totals(db, report);
	if (db)
		report_warnings(db, session_argument(store, id).text,
				json_set_array(report, "warnings"));
	if (json)
		json_print(stdout, g_steal_pointer(&report));
}
