#include "client/push/summary.h"

#include <string.h>
#include <sys/stat.h>

#include "common/store/content.h"

#define SUMMARY_FORMAT 1
#define MAX_TEXT 1024
/* Of triggers, reasons for gaps, and images. */
#define MAX_LISTED "1000"
/* The end of 2104. ClickHouse's type ends soon after. */
#define LAST_DATE_TIME INT64_C(4260211199)

json_object *summary_text(const char *text)
{
	g_autofree char *safe = text_escape(text ?: ""), *hash = NULL, *cut = NULL;

	if (strlen(safe) <= MAX_TEXT)
		return json_object_new_string(safe);
	hash = content_name(safe, strlen(safe));
	*g_utf8_find_prev_char(safe, safe + MAX_TEXT + 1) = '\0';
	cut = g_strdup_printf("%s...%.8s", safe, hash);
	return json_object_new_string(cut);
}

/* A snapshot is the same one in any store that a bundle takes it to. */
static char *snapshot_key(const struct session *session, const char *boot_id, int64_t origin_ns)
{
	g_autofree char *facts = g_strdup_printf("%s\n%s\n%s\n%" PRId64, session->host ?: "",
						 boot_id, session->wall_time ?: "", origin_ns);

	return content_name(facts, strlen(facts));
}

/* An import knows no boot, but its ID.raw holds its id and its origin, and never changes. */
static char *import_key(const char *raw_path, GError **error)
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
	g_autoptr(FILE) file = fopen(raw_path, "re");
	uint8_t bytes[64 * KIB];

	while (file && !feof(file) && !ferror(file))
		g_checksum_update(sum, bytes, (gssize)fread(bytes, 1, sizeof(bytes), file));
	if (file && !ferror(file))
		return g_strndup(g_checksum_get_string(sum), CONTENT_NAME_LENGTH);
	set_error_errno(error, "cannot read %s", raw_path);
	return NULL;
}

/* As in `list`, a recording without a time has that of its import. */
static int64_t unix_time(const struct session *session, const struct stat *raw)
{
	g_autoptr(GDateTime) time =
		session->wall_time ? g_date_time_new_from_iso8601(session->wall_time, NULL) : NULL;
	int64_t seconds = time ? g_date_time_to_unix(time) : raw->st_mtime;

	return CLAMP(seconds, 0, LAST_DATE_TIME);
}

static void add_identity(json_object *row, struct session *session)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT boot_id, origin_ns, (SELECT total(instructions) FROM streams) FROM session",
		"");
	g_autofree char *raw_path = store_file(session->store, session->id, "raw"), *key = NULL;
	const char *boot_id;
	struct stat raw;

	if (!session_next(session, query))
		return;
	if (stat(raw_path, &raw) < 0) {
		set_error_errno(session_error(session), "cannot read %s", raw_path);
		return;
	}
	boot_id = sql_text(query, 0, NULL);
	key = boot_id ? snapshot_key(session, boot_id, sql_int64(query, 1, 0))
		      : import_key(raw_path, session_error(session));
	json_set_text(row, "session", key);
	json_set(row, "host", summary_text(session->host));
	json_set(row, "boot_id", summary_text(boot_id));
	json_set_int(row, "id", session->id);
	json_set_int(row, "time", unix_time(session, &raw));
	json_set(row, "source", summary_text(session->source));
	json_set(row, "time_source", summary_text(session->time_source));
	json_set_int(row, "sample_hz", session->sample_hz);
	json_set_int(row, "instructions", MAX(sql_int64(query, 2, 0), 0));
}

/* Each column of @sql becomes an array, under its name. @types has s for text and l for a count. */
static void add_arrays(json_object *row, struct session *session, const char *types,
		       const char *sql)
{
	g_autoptr(sqlite3_stmt) query = session_query(session, sql, "");

	for (int i = 0; query && types[i]; i++)
		json_set_array(row, sqlite3_column_name(query, i));
	while (session_next(session, query))
		for (int i = 0; types[i]; i++)
			json_object_array_add(
				json_object_object_get(row, sqlite3_column_name(query, i)),
				types[i] == 's' ? summary_text(sql_text(query, i, NULL))
						: json_object_new_int64(sql_int64(query, i, 0)));
}

json_object *summary_make(const struct store *store, int64_t id, uint64_t version, GError **error)
{
	AUTO(session) struct session *session = session_open_id(store, id, error);
	g_autoptr(json_object) row = json_object_new_object();

	if (!session)
		return NULL;
	add_identity(row, session);
	json_set_count(row, "version", version);
	json_set_int(row, "summary_format", SUMMARY_FORMAT);
	json_set(row, "rule", summary_text(session->trigger.rule));
	json_set(row, "reason", summary_text(session->trigger.reason));
	summary_add_stack(row, session);
	add_arrays(row, session, "ss",
		   "SELECT rule AS `later_triggers.rule`, reason AS `later_triggers.reason`"
		   " FROM triggers LIMIT " MAX_LISTED " OFFSET 1");
	add_arrays(row, session, "sl",
		   "SELECT reason AS `gaps.reason`, count(*) AS `gaps.count` FROM gaps"
		   " GROUP BY 1 LIMIT " MAX_LISTED);
	add_arrays(row, session, "sss",
		   "SELECT DISTINCT path AS `images.path`, build_id AS `images.build_id`,"
		   " state AS `images.state` FROM images ORDER BY build_id IS NULL"
		   " LIMIT " MAX_LISTED);
	summary_add_functions(row, session);
	return session_check(session, error) ? g_steal_pointer(&row) : NULL;
}
