#include "common/session/operations.h"

/* Ids are given out from 1 on, without a break. */
static void read_sites(struct session *session)
{
	g_autoptr(sqlite3_stmt) rows = session_query(
		session,
		"SELECT function_id, address, file_offset, image_id, file, line FROM operation_sites ORDER BY id",
		"");

	session->operation_sites = g_array_new(false, true, sizeof(struct operation_site));
	g_array_set_size(session->operation_sites, 1);
	while (session_next(session, rows)) {
		const struct operation_site site = {
			(uint32_t)sql_int64(rows, 0, 0), (uint64_t)sql_int64(rows, 1, 0),
			(uint64_t)sql_int64(rows, 2, 0), sql_int64(rows, 3, 0),
			session_text(session, rows, 4),	 sql_int(rows, 5, 0),
		};

		g_array_append_val(session->operation_sites, site);
	}
}

const struct operation_site *operation_site(struct session *session, uint32_t id)
{
	if (!session->operation_sites)
		read_sites(session);
	return &g_array_index(session->operation_sites, struct operation_site,
			      id < session->operation_sites->len ? id : 0);
}

/* Wherever its image is loaded, a variable keeps its place within a page. */
static void read_objects(struct session *session)
{
	g_autoptr(sqlite3_stmt) rows = session_query(
		session,
		"SELECT variable, path, start_address, min(id) OVER (PARTITION BY variable, path,"
		" iif(variable IS NULL, start_address, start_address & 4095))"
		" FROM data_objects ORDER BY id",
		"");

	session->data_objects = g_array_new(false, true, sizeof(struct data_object));
	g_array_set_size(session->data_objects, 1);
	while (session_next(session, rows)) {
		const struct data_object object = { session_text(session, rows, 0),
						    session_text(session, rows, 1),
						    (uint64_t)sql_int64(rows, 2, 0),
						    (uint32_t)sql_int64(rows, 3, 0) };

		g_array_append_val(session->data_objects, object);
	}
}

const struct data_object *data_object(struct session *session, uint32_t id)
{
	if (!session->data_objects)
		read_objects(session);
	return &g_array_index(session->data_objects, struct data_object,
			      id < session->data_objects->len ? id : 0);
}

struct operation_cursor operation_cursor_open(struct session *session, int64_t from_ns,
					      int64_t until_ns)
{
	return (struct operation_cursor){
		session,
		session_query(session,
			      "SELECT data, cpu, midr, period FROM operation_chunks"
			      " CROSS JOIN spe_units ON spe_units.id = unit"
			      " WHERE coalesce(until_ns >= ?, 1) AND coalesce(from_ns <= ?, 1)",
			      "tt", from_ns, until_ns),
		g_new(struct operation, OPERATIONS_PER_CHUNK),
		.from_ns = from_ns,
		.until_ns = until_ns,
	};
}

static bool read_chunk(struct operation_cursor *cursor)
{
	sqlite3_stmt *row = cursor->chunks;
	const void *bytes;

	if (!session_next(cursor->session, row)) {
		g_clear_pointer(&cursor->chunks, sqlite3_finalize);
		return false;
	}
	bytes = sqlite3_column_blob(row, 0);
	cursor->next = 0;
	cursor->count = operations_unpack(bytes, (size_t)sqlite3_column_bytes(row, 0),
					  cursor->chunk, session_error(cursor->session));
	cursor->cpu = sql_int(row, 1, -1);
	cursor->midr = sql_int64(row, 2, -1);
	cursor->weight = (uint64_t)CLAMP(sql_int64(row, 3, 1), 1, UINT32_MAX);
	return cursor->count;
}

const struct operation *operation_cursor_next(struct operation_cursor *cursor)
{
	const bool takes_all = cursor->from_ns == TIME_MIN && cursor->until_ns == TIME_MAX;

	while (cursor->next < cursor->count || read_chunk(cursor)) {
		const struct operation *operation = &cursor->chunk[cursor->next++];

		if (takes_all ||
		    (operation->at_ns >= cursor->from_ns && operation->at_ns <= cursor->until_ns))
			return operation;
	}
	return NULL;
}

void operation_cursor_close(struct operation_cursor *cursor)
{
	g_clear_pointer(&cursor->chunks, sqlite3_finalize);
	g_clear_pointer(&cursor->chunk, g_free);
}

struct operation_sampling operation_sampling(struct session *session)
{
	g_autoptr(sqlite3_stmt) row = session_query(
		session, "SELECT sum(operations), max(period), max(filters) FROM spe_units", "");

	if (!session_next(session, row))
		return (struct operation_sampling){ 0 };
	return (struct operation_sampling){ (uint64_t)sql_int64(row, 0, 0),
					    (uint64_t)sql_int64(row, 1, 0),
					    session_text(session, row, 2) };
}
