#include "client/support/listing.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/session/calls.h"
#include "common/store/content.h"
#include "common/store/raw.h"

static void note_damage(struct listing *listing, const GError *error)
{
	if (!error || error->code == ENOENT || listing->problem)
		return;
	listing->state = "damaged";
	listing->problem = g_strdup(error->message);
}

static sqlite3 *open_raw(const struct store *store, int64_t id, GError **error)
{
	g_autofree char *path = store_file(store, id, "raw");

	return sql_open(path, &raw_format, error);
}

static void read_raw(struct listing *listing, const struct store *store)
{
	char **fields[] = { &listing->host,   &listing->wall_time, &listing->source,
			    &listing->origin, &listing->rule,	   &listing->reason };
	g_autoptr(GError) error = NULL;
	g_autoptr(sqlite3) raw = open_raw(store, listing->id, &error);
	g_autoptr(sqlite3_stmt) query = NULL;

	if (raw)
		query = sql_query(
			raw, &error,
			"SELECT host, wall_time, source, origin, rule, reason FROM session LEFT JOIN triggers",
			"");
	if (query && sql_next(query))
		for (int i = 0; i < (int)G_N_ELEMENTS(fields); i++)
			*fields[i] = g_strdup(sql_text(query, i, NULL));
	if (query)
		sql_done(query, &error);
	note_damage(listing, error);
}

static void read_decoded(struct listing *listing)
{
	const struct session *session = listing->session;

	listing->host = g_strdup(session->host);
	listing->wall_time = g_strdup(session->wall_time);
	listing->source = g_strdup(session->source);
	listing->origin = g_strdup(session->origin);
	listing->rule = g_strdup(session->trigger.rule);
	listing->reason = g_strdup(session->trigger.reason);
}

static char *time_saved(const struct store *store, int64_t id)
{
	g_autofree char *path = store_file(store, id, "raw");
	g_autoptr(GDateTime) time = NULL;
	struct stat status;

	if (stat(path, &status) == 0)
		time = g_date_time_new_from_unix_utc(status.st_mtime);
	return time ? g_date_time_format_iso8601(time) : NULL;
}

struct listing *listing_open(const struct store *store, int64_t id)
{
	enum session_state state = store_state(store, id);
	g_autoptr(GError) error = NULL;
	struct listing *listing;

	if (state == SESSION_ABSENT)
		return NULL;
	listing = g_new0(struct listing, 1);
	listing->id = id;
	listing->store = store;
	listing->state = session_state_name(state);
	if (state == SESSION_FAILED)
		listing->problem = session_failure(store, id);
	if (state == SESSION_DECODED)
		listing->session = session_open_id(store, id, &error);
	note_damage(listing, error);
	if (listing->session)
		read_decoded(listing);
	else if (state != SESSION_SAVING)
		read_raw(listing, store);
	listing->time = g_strdup(listing->wall_time) ?: time_saved(store, id);
	return listing;
}

void listing_free(struct listing *listing)
{
	if (!listing)
		return;
	session_free(listing->session);
	g_free(listing->problem);
	g_free(listing->host);
	g_free(listing->wall_time);
	g_free(listing->time);
	g_free(listing->source);
	g_free(listing->origin);
	g_free(listing->rule);
	g_free(listing->reason);
	g_free(listing);
}

static bool check_pages(sqlite3 *db, GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(db, error, "PRAGMA quick_check(1)", "");

	if (query && sql_next(query) && strcmp(sql_text(query, 0, ""), "ok") != 0)
		return fail(error, "%s has a damaged page", sqlite3_db_filename(db, "main"));
	return query && sql_done(query, error);
}

static bool discard_chunk(UNUSED void *context, UNUSED const uint8_t *bytes, UNUSED size_t size,
			  UNUSED GError **error)
{
	return true;
}

static void check_trace(sqlite3 *raw, GError **error)
{
	g_autoptr(sqlite3_stmt) runs =
		check_pages(raw, error) ? sql_query(raw, error, "SELECT id FROM runs", "") : NULL;

	while (runs && sql_next(runs) &&
	       raw_read_run(raw, sql_int64(runs, 0, 0), discard_chunk, NULL, error))
		;
}

/* Sessions share their images, and each file is read once. */
static bool check_image(const char *path, const char *name, GHashTable *sound, GError **error)
{
	g_autoptr(GMappedFile) file = NULL;
	g_autofree char *found = NULL;
	struct stat status;

	if (stat(path, &status) < 0)
		return fail(error, "%s is missing", path);
	if (g_hash_table_contains(sound, GSIZE_TO_POINTER(status.st_ino)))
		return true;
	file = g_mapped_file_new(path, false, NULL);
	if (file)
		found = content_name(g_mapped_file_get_contents(file),
				     g_mapped_file_get_length(file));
	if (g_strcmp0(found, name) != 0)
		return fail(error, "%s does not hold what was saved in it", path);
	return g_hash_table_add(sound, GSIZE_TO_POINTER(status.st_ino));
}

static void check_images(const struct listing *listing, const struct store *store, sqlite3 *db,
			 GHashTable *sound, GError **error)
{
	g_autofree char *directory = store_file(store, listing->id, "images");
	g_autoptr(sqlite3_stmt) names =
		sql_query(db, error, "SELECT content FROM images WHERE content IS NOT NULL", "");

	while (names && sql_next(names)) {
		g_autofree char *path = g_build_filename(directory, sql_text(names, 0, ""), NULL);

		if (!check_image(path, sql_text(names, 0, ""), sound, error))
			return;
	}
}

static void check_calls(struct session *session)
{
	AUTO_CURSOR struct call_cursor cursor =
		call_cursor_open(session, call_query_ids(1, INT64_MAX));

	check_pages(session->db, session_error(session));
	while (call_cursor_next(&cursor))
		;
}

void listing_complete(struct listing *listing, const struct store *store,
		      const struct store_survey *survey, GHashTable *sound_images)
{
	const struct stored_session *stored =
		survey ? store_survey_find(survey, listing->id) : NULL;
	g_autofree char *keep = store_file(store, listing->id, "keep");
	g_autoptr(GError) error = NULL;
	g_autoptr(sqlite3) raw = open_raw(store, listing->id, &error);

	if (raw && sql_script(raw, "SELECT 1 FROM session", &error) && sound_images)
		check_trace(raw, &error);
	if (raw && sound_images && !error)
		check_images(listing, store, listing->session ? listing->session->db : raw,
			     sound_images, &error);
	if (listing->session && sound_images)
		check_calls(listing->session);
	if (listing->session && !error)
		session_check(listing->session, &error);
	note_damage(listing, error);
	listing->kept = g_file_test(keep, G_FILE_TEST_EXISTS);
	listing->image_bytes = stored ? stored_session_image_share(stored) : 0;
	listing->bytes = stored ? stored->bytes + listing->image_bytes : 0;
}

json_object *listing_to_json(const struct listing *listing)
{
	json_object *object = json_object_new_object();

	json_set_int(object, "id", listing->id);
	if (listing->store->bundle)
		json_set_text(object, "bundle", listing->store->bundle);
	json_set_text(object, "state", listing->state);
	json_set_text(object, "problem", listing->problem);
	json_set_bool(object, "kept", listing->kept);
	json_set_count(object, "bytes", listing->bytes);
	json_set_count(object, "image_bytes", listing->image_bytes);
	json_set_text(object, "host", listing->host);
	json_set_text(object, "wall_time", listing->wall_time);
	json_set_text(object, "time", listing->time);
	json_set_text(object, "source", listing->source);
	json_set_text(object, "origin", listing->origin);
	json_set_text(object, "rule", listing->rule);
	json_set_text(object, "reason", listing->reason);
	return object;
}
