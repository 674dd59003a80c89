#include "common/session/calls.h"

#define CACHED_CHUNKS 8
/* For more functions than this, a chunk's summary answers sooner than their lists of chunks. */
#define MAX_LISTED_FUNCTIONS 32

/* A row of call_chunks. */
struct chunk_entry {
	int64_t first_id, count, thread_id, from_ns, data_id;
	uint64_t from_instruction;
	GArray *summary; /* once read */
};

struct cached_chunk {
	struct chunk_entry *entry; /* NULL while it holds nothing */
	unsigned users;
	struct call calls[CALL_CHUNK_ROWS];
};

struct call_index {
	GArray *entries;
	GQueue chunks; /* the one used last is first */
	sqlite3_stmt *read;
	GHashTable *holders; /* by function: the set of its data ids if it is rare, or else NULL */
};

enum read_column { READ_ENDINGS, READ_DEPTH_BASE, READ_BLOB };

static void free_holders(void *holders)
{
	if (holders)
		g_hash_table_unref(holders);
}

static struct call_index *open_index(struct session *session)
{
	struct call_index *index = g_new0(struct call_index, 1);
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT first_id, calls, thread_id, from_ns, data_id, from_instruction FROM call_chunks ORDER BY first_id",
		"");
	int64_t next_id = 1;

	index->entries = g_array_new(false, false, sizeof(struct chunk_entry));
	index->holders = g_hash_table_new_full(NULL, NULL, NULL, free_holders);
	index->read =
		session_query(session,
			      "SELECT endings, depth_base, iif(?2, summary, data) FROM call_chunks"
			      " JOIN call_data ON id = data_id WHERE first_id = ?1",
			      "");
	while (session_next(session, query)) {
		struct chunk_entry entry = { sql_int64(query, 0, 0),
					     sql_int64(query, 1, 0),
					     sql_int64(query, 2, 0),
					     sql_int64(query, 3, NO_TIME),
					     sql_int64(query, 4, 0),
					     (uint64_t)sql_int64(query, 5, 0),
					     NULL };

		if (entry.first_id < next_id || entry.first_id > INT64_MAX / 2 || entry.count < 1 ||
		    entry.count > CALL_CHUNK_ROWS) {
			set_error(session_error(session), 0, "its list of calls makes no sense");
			break;
		}
		next_id = entry.first_id + entry.count;
		g_array_append_val(index->entries, entry);
	}
	return index;
}

void call_index_free(struct call_index *index)
{
	if (!index)
		return;
	for (unsigned i = 0; i < index->entries->len; i++)
		g_clear_pointer(&g_array_index(index->entries, struct chunk_entry, i).summary,
				g_array_unref);
	g_array_unref(index->entries);
	g_queue_clear_full(&index->chunks, g_free);
	g_hash_table_unref(index->holders);
	sqlite3_finalize(index->read);
	g_free(index);
}

/* The entry that holds @id, or else the nearest in the direction of travel. */
static struct chunk_entry *find_entry(const struct call_index *index, int64_t id, bool backward)
{
	struct chunk_entry *entries = (struct chunk_entry *)index->entries->data;
	unsigned low = 0, high = index->entries->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (entries[middle].first_id + (backward ? 0 : entries[middle].count) <= id)
			low = middle + 1;
		else
			high = middle;
	}
	low -= backward;
	return low < index->entries->len ? &entries[low] : NULL;
}

static struct blob column_blob(sqlite3_stmt *row, int column)
{
	const void *data = sqlite3_column_blob(row, column);

	return (struct blob){ data, (size_t)sqlite3_column_bytes(row, column) };
}

static sqlite3_stmt *read_row(struct session *session, const struct chunk_entry *entry,
			      bool summary)
{
	sqlite3_stmt *row = session->calls->read;

	sqlite3_reset(row);
	sqlite3_bind_int64(row, 1, entry->first_id);
	sqlite3_bind_int(row, 2, summary);
	if (session_next(session, row))
		return row;
	set_error(session_error(session), 0, "some of its calls are missing");
	return NULL;
}

static struct cached_chunk *take_spare_chunk(GQueue *chunks, bool scanning)
{
	/* A scan reuses its own memory, which is warm, and leaves the other chunks cached. */
	GList *link =
		scanning && chunks->head && !((struct cached_chunk *)chunks->head->data)->users
			? chunks->head
			: NULL;
	struct cached_chunk *chunk;

	if (!link && chunks->length >= CACHED_CHUNKS)
		for (link = chunks->tail; link && ((struct cached_chunk *)link->data)->users;)
			link = link->prev;
	chunk = link ? link->data : g_malloc(sizeof(*chunk));
	if (link)
		g_queue_delete_link(chunks, link);
	chunk->entry = NULL;
	chunk->users = 0;
	g_queue_push_head(chunks, chunk);
	return chunk;
}

static struct cached_chunk *load_chunk(struct session *session, struct chunk_entry *entry,
				       bool scanning)
{
	GQueue *chunks = &session->calls->chunks;
	struct cached_chunk *chunk;
	sqlite3_stmt *row;

	for (GList *link = chunks->head; link; link = link->next) {
		if (((struct cached_chunk *)link->data)->entry == entry) {
			g_queue_unlink(chunks, link);
			g_queue_push_head_link(chunks, link);
			return link->data;
		}
	}
	chunk = take_spare_chunk(chunks, scanning);
	row = read_row(session, entry, false);
	if (!row || !call_chunk_unpack(column_blob(row, READ_BLOB), column_blob(row, READ_ENDINGS),
				       sql_int(row, READ_DEPTH_BASE, 0), chunk->calls,
				       (size_t)entry->count, session_error(session)))
		return NULL;
	chunk->entry = entry;
	return chunk;
}

static int compare_functions(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return (x > y) - (x < y);
}

bool functions_hold(const GArray *functions, uint32_t id)
{
	if (functions->len <= 1)
		return functions->len && g_array_index(functions, uint32_t, 0) == id;
	return bsearch(&id, functions->data, functions->len, sizeof(id), compare_functions);
}

static GHashTable *holders_of(struct session *session, uint32_t function_id)
{
	g_autoptr(sqlite3_stmt) query = NULL;
	void *holders = NULL;

	if (g_hash_table_lookup_extended(session->calls->holders, GUINT_TO_POINTER(function_id),
					 NULL, &holders))
		return holders;
	query = session_query(
		session,
		"SELECT value FROM rare_functions, json_each(data_ids) WHERE function_id = ?", "l",
		(int64_t)function_id);
	while (session_next(session, query))
		g_hash_table_add(holders = holders ?: g_hash_table_new(NULL, NULL),
				 GSIZE_TO_POINTER(sql_int64(query, 0, 0)));
	g_hash_table_insert(session->calls->holders, GUINT_TO_POINTER(function_id), holders);
	return holders;
}

static bool may_hold_any(struct session *session, const struct chunk_entry *entry,
			 const GArray *functions)
{
	if (!functions || functions->len > MAX_LISTED_FUNCTIONS)
		return true;
	for (unsigned i = 0; i < functions->len; i++) {
		GHashTable *holders = holders_of(session, g_array_index(functions, uint32_t, i));

		if (!holders || g_hash_table_contains(holders, GSIZE_TO_POINTER(entry->data_id)))
			return true;
	}
	return false;
}

static bool summary_allows(struct session *session, struct chunk_entry *entry,
			   const struct call_query *query)
{
	sqlite3_stmt *row;

	if (!query->functions && query->min_duration_ns <= 0 && !query->min_instructions)
		return true;
	if (!entry->summary && (row = read_row(session, entry, true)))
		entry->summary =
			call_chunk_summary(column_blob(row, READ_BLOB),
					   column_blob(row, READ_ENDINGS), session_error(session));
	for (unsigned i = 0; entry->summary && i < entry->summary->len; i++) {
		const struct call_summary *calls =
			&g_array_index(entry->summary, struct call_summary, i);

		if (calls->max_duration_ns >= query->min_duration_ns &&
		    calls->max_instructions >= query->min_instructions &&
		    (!query->functions || functions_hold(query->functions, calls->function_id)))
			return true;
	}
	return false;
}

/* A thread's calls start in order, so none in a chunk starts after the next chunk's first. */
static bool times_allow(const struct call_index *index, const struct chunk_entry *entry,
			const struct call_query *query)
{
	const struct chunk_entry *next = entry + 1;

	if (entry->from_ns > query->max_start_ns)
		return false;
	return next == &g_array_index(index->entries, struct chunk_entry, index->entries->len) ||
	       next->thread_id != entry->thread_id || next->from_ns == NO_TIME ||
	       next->from_ns >= query->min_start_ns;
}

struct call_query call_query_ids(int64_t first_id, int64_t last_id)
{
	return (struct call_query){ .first_id = first_id,
				    .last_id = last_id,
				    .min_start_ns = NO_TIME,
				    .max_start_ns = TIME_MAX };
}

struct call_query call_query_thread(const struct session_thread *thread)
{
	return call_query_ids(thread->first_call_id, thread->first_call_id + thread->calls - 1);
}

struct call_cursor call_cursor_open(struct session *session, struct call_query query)
{
	if (!session->calls)
		session->calls = open_index(session);
	return (struct call_cursor){ .session = session,
				     .query = query,
				     .next_id = query.backward ? query.last_id : query.first_id };
}

void call_cursor_close(struct call_cursor *cursor)
{
	if (cursor->chunk)
		cursor->chunk->users--;
	cursor->chunk = NULL;
}

static inline bool has_more(const struct call_cursor *cursor)
{
	return cursor->next_id >= cursor->query.first_id &&
	       cursor->next_id <= cursor->query.last_id;
}

static bool enter_next_chunk(struct call_cursor *cursor)
{
	const struct call_query *query = &cursor->query;
	struct session *session = cursor->session;
	bool scanning = cursor->chunk;
	struct chunk_entry *entry;

	call_cursor_close(cursor);
	while (!session->error && has_more(cursor) &&
	       (entry = find_entry(session->calls, cursor->next_id, query->backward))) {
		int64_t last_id = entry->first_id + entry->count - 1;

		if (!times_allow(session->calls, entry, query) ||
		    !may_hold_any(session, entry, query->functions) ||
		    !summary_allows(session, entry, query)) {
			cursor->next_id = query->backward ? entry->first_id - 1 : last_id + 1;
		} else if ((cursor->chunk = load_chunk(session, entry, scanning))) {
			cursor->chunk->users++;
			cursor->thread_id = entry->thread_id;
			cursor->next_id = CLAMP(cursor->next_id, entry->first_id, last_id);
			return true;
		}
	}
	return false;
}

static inline const struct call *next_in_chunk(struct call_cursor *cursor)
{
	const struct chunk_entry *entry = cursor->chunk->entry;
	const GArray *functions = cursor->query.functions;
	int64_t low = MAX(entry->first_id, cursor->query.first_id);
	int64_t high = MIN(entry->first_id + entry->count - 1, cursor->query.last_id);
	int64_t id, step = cursor->query.backward ? -1 : 1;

	id = cursor->next_id;
	if (functions && functions->len == 1) {
		const uint32_t wanted = g_array_index(functions, uint32_t, 0);

		while (id >= low && id <= high &&
		       cursor->chunk->calls[id - entry->first_id].function_id != wanted)
			id += step;
	}
	for (; id >= low && id <= high; id += step) {
		const struct call *call = &cursor->chunk->calls[id - entry->first_id];

		if (!functions || functions_hold(functions, call->function_id)) {
			cursor->id = id;
			cursor->next_id = id + step;
			return call;
		}
	}
	cursor->next_id = id;
	return NULL;
}

const struct call *call_cursor_next(struct call_cursor *cursor)
{
	const struct call *call = cursor->chunk ? next_in_chunk(cursor) : NULL;

	while (!call && enter_next_chunk(cursor))
		call = next_in_chunk(cursor);
	return call;
}

void call_cursor_skip_callees(struct call_cursor *cursor, const struct call *call)
{
	const GArray *entries = cursor->session->calls->entries;
	const struct chunk_entry *entry = cursor->chunk->entry,
				 *last = &g_array_index(entries, struct chunk_entry,
							entries->len - 1);

	while (entry < last && entry[1].thread_id == entry->thread_id &&
	       entry[1].from_instruction < call->start_instruction + call->instructions)
		entry++;
	cursor->next_id = MAX(cursor->next_id, entry->first_id);
}

bool call_get(struct session *session, int64_t id, struct call *ret_call)
{
	AUTO_CURSOR struct call_cursor cursor =
		call_cursor_open(session, call_query_ids(MAX(id, 1), id));
	const struct call *call = call_cursor_next(&cursor);

	if (call)
		*ret_call = *call;
	return call;
}
