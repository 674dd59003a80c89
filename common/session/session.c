#include "common/session/session.h"

#include <errno.h>
#include <string.h>

#include "common/base/worker_path.h"
#include "common/session/calls.h"
#include "common/session/operations.h"

static struct store *open_bundle(const char *store_path, const char *path, int64_t *ret_id,
				 GError **error)
{
	g_autofree char *worker = worker_path(), *printed = NULL;
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	const char *argv[] = { worker, "--store", store_path, "open-bundle", absolute, NULL };
	struct store *store;
	char *last_line;
	int status;

	if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_DEFAULT, NULL, NULL, &printed, NULL,
			  &status, error))
		return NULL;
	last_line = strrchr(g_strchomp(printed), '\n');
	if (status != 0 || !last_line) {
		set_error(error, 0, "cannot open %s as a bundle", path);
		return NULL;
	}
	*last_line = '\0';
	*ret_id = g_ascii_strtoll(last_line + 1, NULL, 10);
	store = store_open(printed, false, error);
	if (store)
		store->bundle = g_strdup(path);
	return store;
}

static bool names_a_file(const char *name)
{
	if (g_ascii_strcasecmp(name, "last") == 0 || !name[strspn(name, "0123456789")])
		return false;
	return strpbrk(name, "/.") || g_file_test(name, G_FILE_TEST_EXISTS);
}

struct store *session_locate(const char *store_path, const char *name, int64_t *ret_id,
			     GError **error)
{
	g_autofree char *chosen = store_choose(store_path, false);
	AUTO(store) struct store *store = NULL;

	if (names_a_file(name))
		return open_bundle(chosen, name, ret_id, error);
	store = store_open(chosen, false, error);
	return store && store_resolve(store, name, ret_id, error) ? g_steal_pointer(&store) : NULL;
}

char *session_failure(const struct store *store, int64_t id)
{
	g_autofree char *path = store_file(store, id, "failed");
	char *why;

	return g_file_get_contents(path, &why, NULL, NULL) ? g_strchomp(why) : g_strdup("unknown");
}

static void explain_state(const struct store *store, int64_t id, GError **error)
{
	enum session_state state = store_state(store, id);
	g_autofree char *why = state == SESSION_FAILED ? session_failure(store, id) : NULL;
	g_autofree char *early = store_file(store, id, "early");

	if (state == SESSION_ABSENT)
		set_error(error, ENOENT, "it was deleted");
	else if (state == SESSION_SAVING)
		set_error(error, EAGAIN, "it is still being saved");
	else if (why)
		set_error(error, 0, "decoding failed (%s); `backtrail decode` tries again", why);
	else if (g_file_test(early, G_FILE_TEST_EXISTS))
		set_error(
			error, EAGAIN,
			"it is still being decoded; `show`, `stack` and `tail` answer already for the triggering thread");
	else
		set_error(error, EAGAIN, "it is not decoded yet; wait, or run `backtrail decode`");
	g_prefix_error(error, "cannot read %s: ", session_name(store, id).text);
}

static void read_summary(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT host, wall_time, source, origin, time_source, rule, reason, tid, cpu,"
		" event_ns, freeze_ns, sample_hz, pid, process, function, began_ns,"
		" EXISTS (SELECT 1 FROM gaps WHERE reason = 'bad-time')"
		" FROM session LEFT JOIN triggers LIMIT 1",
		"");

	if (!session_next(session, query)) {
		set_error(session_error(session), 0, "it does not describe itself");
		return;
	}
	session->host = session_text(session, query, 0);
	session->wall_time = session_text(session, query, 1);
	session->source = session_text(session, query, 2);
	session->origin = session_text(session, query, 3);
	session->time_source = session_text(session, query, 4) ?: "none";
	session->has_times = strcmp(session->time_source, "none") != 0;
	session->has_only_ticks = strcmp(session->time_source, "ticks") == 0;
	session->has_bad_times = sql_int(query, 16, 0);
	session->sample_hz = MAX(sql_int(query, 11, 0), 0);
	session->best_source = session->sample_hz ? SOURCE_SAMPLES : SOURCE_TRACE;
	session->trigger = (struct session_trigger){
		.rule = session_text(session, query, 5),
		.reason = session_text(session, query, 6),
		.tid = sql_int(query, 7, -1),
		.cpu = sql_int(query, 8, -1),
		.event_ns = sql_int64(query, 9, NO_TIME),
		.freeze_ns = sql_int64(query, 10, NO_TIME),
		.pid = sql_int(query, 12, -1),
		.process = session_text(session, query, 13),
		.function = session_text(session, query, 14),
		.began_ns = sql_int64(query, 15, NO_TIME),
	};
}

static void read_sources(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT kind, min(from_ns), max(until_ns), max(rate) FROM sources GROUP BY kind",
		"");

	while (session_next(session, query)) {
		const enum source_kind kind = source_kind_named(sql_text(query, 0, ""));
		const int rate = sql_int(query, 3, 0);

		if (kind == N_SOURCE_KINDS || (kind == SOURCE_SAMPLES && rate < 1))
			continue;
		session->reach[kind] = (struct source_reach){ true, sql_int64(query, 1, NO_TIME),
							      sql_int64(query, 2, NO_TIME) };
		if (kind == SOURCE_SAMPLES)
			session->sample_hz = rate;
	}
	if (!session->sample_hz && !session->reach[SOURCE_TRACE].is_held &&
	    session->reach[SOURCE_SPE].is_held)
		session->best_source = SOURCE_SPE;
}

static struct session *read_file(const char *path)
{
	struct session *session = g_new0(struct session, 1);

	session->strings = g_string_chunk_new(KIB);
	session->db = sql_open(path, &session_format, &session->error);
	if (session->db) {
		read_summary(session);
		read_sources(session);
		operations_table_add(session->db, session, session_error(session));
	}
	return session;
}

struct session *session_open_file(const char *path, GError **error)
{
	AUTO(session) struct session *session = read_file(path);

	return session_check(session, error) ? g_steal_pointer(&session) : NULL;
}

static struct session *open_stored(const struct store *store, int64_t id, const char *suffix,
				   GError **error)
{
	g_autofree char *path = store_file(store, id, suffix);
	AUTO(session) struct session *session = read_file(path);

	session->id = id;
	session->store = store_open(store->path, false, error);
	if (!session->store)
		return NULL;
	session->store->bundle = g_strdup(store->bundle);
	if (!session->db && session->error->code == ENOENT) {
		explain_state(store, id, error);
		return NULL;
	}
	return session_check(session, error) ? g_steal_pointer(&session) : NULL;
}

struct session *session_open_id(const struct store *store, int64_t id, GError **error)
{
	return open_stored(store, id, "db", error);
}

/* ID.early goes only once ID.db is there. */
struct session *session_open_soonest(const struct store *store, int64_t id, GError **error)
{
	struct session *early = store_state(store, id) == SESSION_SAVED
					? open_stored(store, id, "early", NULL)
					: NULL;

	if (!early)
		return session_open_id(store, id, error);
	early->is_early = true;
	return early;
}

struct session *session_open(const char *store_path, const char *name, GError **error)
{
	int64_t id;
	AUTO(store) struct store *store = session_locate(store_path, name, &id, error);

	return store ? session_open_id(store, id, error) : NULL;
}

void session_free(struct session *session)
{
	if (!session)
		return;
	call_index_free(session->calls);
	sqlite3_finalize(session->function_query);
	sqlite3_close_v2(session->db);
	g_clear_pointer(&session->functions, g_hash_table_unref);
	g_clear_pointer(&session->threads, g_array_unref);
	g_clear_pointer(&session->frames, g_array_unref);
	g_clear_pointer(&session->operation_sites, g_array_unref);
	g_clear_pointer(&session->data_objects, g_array_unref);
	g_string_chunk_free(session->strings);
	g_clear_error(&session->error);
	store_free(session->store);
	g_free(session);
}

bool session_check(const struct session *session, GError **error)
{
	const GError *cause = session->error;

	if (!cause)
		return true;
	if (cause->code && cause->code != EINVAL)
		set_error(error, cause->code, "%s", cause->message);
	else
		set_error(error, EBADMSG, "%s is damaged (%s)%s",
			  session_name(session->store, session->id).text, cause->message,
			  strstr(cause->message, "backtrail decode")
				  ? ""
				  : "; `backtrail decode` makes it again");
	return false;
}

bool session_check_exact(const struct session *session, GError **error)
{
	if (session->best_source == SOURCE_SPE)
		return fail(
			error,
			"%s holds only what SPE sampled, and no calls or stacks; `memory` and `branches` show it",
			session_name(session->store, session->id).text);
	return session->best_source == SOURCE_TRACE ||
	       fail(error,
		    "%s is sampled, and this needs exact trace; top, tree, stack and tail work with samples, and `backtrail doctor` says how to get trace",
		    session_name(session->store, session->id).text);
}

GError **session_error(struct session *session)
{
	return session->error ? NULL : &session->error;
}

bool session_next(struct session *session, sqlite3_stmt *statement)
{
	if (!statement || session->error)
		return false;
	if (sql_next(statement))
		return true;
	sql_done(statement, &session->error);
	return false;
}

const char *session_text(struct session *session, sqlite3_stmt *statement, int column)
{
	const char *text = sql_text(statement, column, NULL);

	return text ? g_string_chunk_insert_const(session->strings, text) : NULL;
}

const GArray *session_threads(struct session *session)
{
	g_autoptr(sqlite3_stmt) query = NULL;

	if (session->threads)
		return session->threads;
	session->threads = g_array_new(false, false, sizeof(struct session_thread));
	query = session_query(
		session,
		"SELECT id, tid, pid, comm, unit, instructions, from_ns, until_ns,"
		" first_call_id, calls, (SELECT count(*) FROM sample_rows"
		" WHERE thread_id = threads.id),"
		" EXISTS (SELECT 1 FROM wait_rows WHERE thread_id = threads.id),"
		" id IN (SELECT thread_id FROM thread_stacks), operations FROM threads ORDER BY id",
		"");
	while (session_next(session, query)) {
		struct session_thread thread = {
			.id = sql_int64(query, 0, 0),
			.tid = sql_int(query, 1, -1),
			.pid = sql_int(query, 2, -1),
			.comm = session_text(session, query, 3),
			.unit = session_text(session, query, 4),
			.instructions = (uint64_t)sql_int64(query, 5, 0),
			.from_ns = sql_int64(query, 6, NO_TIME),
			.until_ns = sql_int64(query, 7, NO_TIME),
			.first_call_id = sql_int64(query, 8, 1),
			.calls = sql_int64(query, 9, 0),
			.samples = (uint64_t)sql_int64(query, 10, 0),
			.operations = (uint64_t)sql_int64(query, 13, 0),
		};

		thread.sources =
			(sqlite3_column_type(query, 5) != SQLITE_NULL ? SOURCE_BIT(SOURCE_TRACE)
								      : 0) |
			(thread.samples && session->sample_hz ? SOURCE_BIT(SOURCE_SAMPLES) : 0) |
			(thread.operations ? SOURCE_BIT(SOURCE_SPE) : 0) |
			(sql_int(query, 11, 0) ? SOURCE_BIT(SOURCE_WAITS) : 0) |
			(sql_int(query, 12, 0) ? SOURCE_BIT(SOURCE_STACKS) : 0);
		g_array_append_val(session->threads, thread);
	}
	return session->threads;
}

static int compare_with_thread(const void *id, const void *element)
{
	const struct session_thread *thread = element;

	return (*(const int64_t *)id > thread->id) - (*(const int64_t *)id < thread->id);
}

const struct session_thread *session_thread(struct session *session, int64_t id)
{
	const GArray *threads = session_threads(session);

	if (!threads->len)
		return NULL;
	return bsearch(&id, threads->data, threads->len, sizeof(struct session_thread),
		       compare_with_thread);
}

static uint64_t distance_from(const struct session_thread *thread, int64_t ns)
{
	if (ns < thread->from_ns)
		return (uint64_t)thread->from_ns - (uint64_t)ns;
	return ns > thread->until_ns ? (uint64_t)ns - (uint64_t)thread->until_ns : 0;
}

const struct session_thread *session_thread_by_tid(struct session *session, int tid, int64_t ns)
{
	const GArray *threads = session_threads(session);
	const struct session_thread *best = NULL;

	for (unsigned i = 0; tid >= 0 && i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);

		if (thread->tid == tid &&
		    (!best || distance_from(thread, ns) <= distance_from(best, ns)))
			best = thread;
	}
	return best;
}
