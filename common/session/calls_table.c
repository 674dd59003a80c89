/* Constraints only narrow what is read; SQLite tests each row again. So a value of an odd type can
 * simply be ignored here.
 */
#include "common/session/calls_table.h"

#include <string.h>

#include "common/session/calls.h"

#define COLUMNS                                                                         \
	"id INTEGER, parent_id INTEGER, thread_id INTEGER, tid INTEGER, cpu INTEGER,"   \
	" function_id INTEGER, function TEXT, depth INTEGER, start_ns INTEGER,"         \
	" duration_ns INTEGER, on_cpu_ns INTEGER, instructions INTEGER, flags INTEGER," \
	" start_instruction INTEGER"

enum calls_column {
	SESSION_ID,
	ID,
	PARENT_ID,
	THREAD_ID,
	TID,
	CPU,
	FUNCTION_ID,
	FUNCTION,
	DEPTH,
	START_NS,
	DURATION_NS,
	ON_CPU_NS,
	INSTRUCTIONS,
	FLAGS,
	START_INSTRUCTION,
	N_COLUMNS
};

/* The share of a scan's cost that remains when a column is known, or bounded on one side. */
static const struct {
	double equal, bounded;
} savings[N_COLUMNS] = {
	[SESSION_ID] = { 1e-2, 0.5 },  [ID] = { 1e-7, 0.01 },	   [PARENT_ID] = { 1e-5, 0 },
	[THREAD_ID] = { 0.1, 0 },      [TID] = { 0.1, 0 },	   [FUNCTION_ID] = { 0.03, 0 },
	[FUNCTION] = { 0.03, 0 },      [START_NS] = { 1e-3, 0.1 }, [DURATION_NS] = { 0.5, 0.5 },
	[INSTRUCTIONS] = { 0.5, 0.5 },
};

#define SCAN_COST 1e7
#define ROWID_SESSION_SHIFT 40

struct calls_origin {
	struct session *session; /* or else the next two */
	const struct store *store;
	const GArray *ids;
};

struct calls_table {
	sqlite3_vtab base;
	const struct calls_origin *source;
};

struct bounds {
	int64_t low, high;
};

struct calls_cursor {
	sqlite3_vtab_cursor base;
	const struct calls_origin *source;
	struct bounds bounds[N_COLUMNS];
	char *function;
	GArray *functions;
	struct session
		*opened; /* in a union; kept for the next search, which often wants the same */
	unsigned next_session;
	struct call_cursor calls;
	const struct call *call;
};

static int connect_table(sqlite3 *db, void *context, UNUSED int argc,
			 UNUSED const char *const *argv, sqlite3_vtab **ret_table,
			 UNUSED char **ret_error)
{
	const struct calls_origin *source = context;
	int result = sqlite3_declare_vtab(
		db, source->session ? "CREATE TABLE x(session_id INTEGER HIDDEN, " COLUMNS ")"
				    : "CREATE TABLE x(session_id INTEGER, " COLUMNS ")");
	struct calls_table *table;

	if (result != SQLITE_OK)
		return result;
	table = g_new0(struct calls_table, 1);
	table->source = source;
	*ret_table = &table->base;
	return SQLITE_OK;
}

static int disconnect_table(sqlite3_vtab *table)
{
	g_free(table);
	return SQLITE_OK;
}

/* '=', '<' or '>', the last two inclusive; 0 for a constraint that is of no use. */
static char relation_of(sqlite3_index_info *plan, int i)
{
	const struct sqlite3_index_constraint *constraint = &plan->aConstraint[i];

	if (!constraint->usable || constraint->iColumn < 0 ||
	    g_ascii_strcasecmp(sqlite3_vtab_collation(plan, i), "binary") != 0)
		return 0;
	switch (constraint->op) {
	case SQLITE_INDEX_CONSTRAINT_EQ:
		return '=';
	case SQLITE_INDEX_CONSTRAINT_LT:
	case SQLITE_INDEX_CONSTRAINT_LE:
		return '<';
	case SQLITE_INDEX_CONSTRAINT_GT:
	case SQLITE_INDEX_CONSTRAINT_GE:
		return '>';
	default:
		return 0;
	}
}

/* The plan's text has two characters for each argument: its column and its relation. */
static int plan_search(sqlite3_vtab *base, sqlite3_index_info *plan)
{
	const struct calls_origin *source = ((struct calls_table *)base)->source;
	g_autoptr(GString) text = g_string_new(NULL);
	double cost = SCAN_COST / (source->session ? 1 : savings[SESSION_ID].equal);

	for (int i = 0; i < plan->nConstraint; i++) {
		int column = plan->aConstraint[i].iColumn;
		char relation = relation_of(plan, i);
		double share = !relation	 ? 0
			       : relation == '=' ? savings[column].equal
						 : savings[column].bounded;

		if (share == 0)
			continue;
		cost *= share;
		g_string_append_printf(text, "%c%c", 'a' + column, relation);
		plan->aConstraintUsage[i].argvIndex = (int)text->len / 2;
	}
	if (source->session && plan->nOrderBy == 1 && plan->aOrderBy[0].iColumn == ID) {
		plan->orderByConsumed = true;
		plan->idxNum = plan->aOrderBy[0].desc;
	}
	plan->estimatedCost = 1 + cost;
	plan->estimatedRows = 1 + (int64_t)(cost / 10);
	plan->idxStr = sqlite3_mprintf("%s", text->str);
	plan->needToFreeIdxStr = true;
	return plan->idxStr ? SQLITE_OK : SQLITE_NOMEM;
}

static int open_cursor(sqlite3_vtab *base, sqlite3_vtab_cursor **ret_cursor)
{
	struct calls_cursor *cursor = g_new0(struct calls_cursor, 1);

	cursor->source = ((struct calls_table *)base)->source;
	cursor->functions = g_array_new(false, false, sizeof(uint32_t));
	*ret_cursor = &cursor->base;
	return SQLITE_OK;
}

static int close_cursor(sqlite3_vtab_cursor *base)
{
	struct calls_cursor *cursor = (struct calls_cursor *)base;

	call_cursor_close(&cursor->calls);
	session_free(cursor->opened);
	g_array_unref(cursor->functions);
	g_free(cursor->function);
	g_free(cursor);
	return SQLITE_OK;
}

static bool is_fixed(struct bounds bounds)
{
	return bounds.low >= bounds.high;
}

static bool holds(struct bounds bounds, int64_t value)
{
	return value >= bounds.low && value <= bounds.high;
}

static void narrow_to_threads(const struct calls_cursor *cursor, struct session *session,
			      struct call_query *query)
{
	const GArray *threads = session_threads(session);
	int64_t first = INT64_MAX, last = 0;

	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);

		if (thread->calls && holds(cursor->bounds[THREAD_ID], thread->id) &&
		    holds(cursor->bounds[TID], thread->tid)) {
			first = MIN(first, thread->first_call_id);
			last = MAX(last, thread->first_call_id + thread->calls - 1);
		}
	}
	query->first_id = MAX(query->first_id, first);
	query->last_id = MIN(query->last_id, last);
}

static void narrow_to_subtree(struct session *session, int64_t parent, struct call_query *query)
{
	AUTO_CURSOR struct call_cursor cursor =
		call_cursor_open(session, call_query_ids(parent, query->last_id));
	const struct call *call = call_cursor_next(&cursor);
	int64_t last = 0;

	while (call && (call = call_cursor_next(&cursor)) && call_parent(cursor.id, call) >= parent)
		last = cursor.id;
	query->first_id = MAX(query->first_id, parent);
	query->last_id = MIN(query->last_id, last);
}

static void narrow_to_functions(struct calls_cursor *cursor, struct session *session,
				struct call_query *query)
{
	uint32_t id = (uint32_t)cursor->bounds[FUNCTION_ID].low;
	g_autoptr(sqlite3_stmt) named = NULL;

	query->functions = g_array_set_size(cursor->functions, 0);
	if (!cursor->function) {
		g_array_append_val(cursor->functions, id);
		return;
	}
	named = session_query(session, "SELECT id FROM functions WHERE name = ? ORDER BY id", "s",
			      cursor->function);
	while (session_next(session, named)) {
		id = (uint32_t)sql_int64(named, 0, 0);
		g_array_append_val(cursor->functions, id);
	}
}

static void search_session(struct calls_cursor *cursor, struct session *session, bool backward)
{
	const struct bounds *bounds = cursor->bounds;
	struct call_query query = call_query_ids(bounds[ID].low, bounds[ID].high);

	query.backward = backward;
	if (!is_fixed(bounds[ID])) {
		query.min_start_ns = bounds[START_NS].low;
		query.max_start_ns = bounds[START_NS].high;
		query.min_duration_ns = MAX(bounds[DURATION_NS].low, 0);
		query.min_instructions = (uint64_t)MAX(bounds[INSTRUCTIONS].low, 0);
		if (is_fixed(bounds[THREAD_ID]) || is_fixed(bounds[TID]))
			narrow_to_threads(cursor, session, &query);
		if (is_fixed(bounds[PARENT_ID]))
			narrow_to_subtree(session, bounds[PARENT_ID].low, &query);
		if (cursor->function || is_fixed(bounds[FUNCTION_ID]))
			narrow_to_functions(cursor, session, &query);
	}
	cursor->calls = call_cursor_open(session, query);
}

/* Returns false at the end, or on failure. */
static bool search_next_session(struct calls_cursor *cursor, GError **error)
{
	const GArray *ids = cursor->source->ids;

	while (ids && cursor->next_session < ids->len) {
		int64_t id = g_array_index(ids, int64_t, cursor->next_session++);

		if (!holds(cursor->bounds[SESSION_ID], id))
			continue;
		if (!cursor->opened || cursor->opened->id != id) {
			session_free(cursor->opened);
			cursor->opened = session_open_id(cursor->source->store, id, error);
		}
		if (cursor->opened)
			search_session(cursor, cursor->opened, false);
		return cursor->opened;
	}
	return false;
}

static int advance(sqlite3_vtab_cursor *base)
{
	struct calls_cursor *cursor = (struct calls_cursor *)base;
	g_autoptr(GError) error = NULL;

	do {
		if (!cursor->calls.session)
			continue;
		if ((cursor->call = call_cursor_next(&cursor->calls)))
			return SQLITE_OK;
		session_check(cursor->calls.session, &error);
		cursor->calls.session = NULL;
	} while (!error && search_next_session(cursor, &error));
	if (!error)
		return SQLITE_OK;
	sqlite3_free(base->pVtab->zErrMsg);
	base->pVtab->zErrMsg = sqlite3_mprintf("%s", error->message);
	return SQLITE_ERROR;
}

/* Returns false if no row can match. */
static bool take_constraint(struct calls_cursor *cursor, int column, char relation,
			    sqlite3_value *value)
{
	struct bounds *bounds = &cursor->bounds[column];
	int type = sqlite3_value_type(value);

	if (column == FUNCTION && type == SQLITE_TEXT && !cursor->function)
		cursor->function = g_strdup((const char *)sqlite3_value_text(value));
	if (column != FUNCTION && (type == SQLITE_INTEGER || type == SQLITE_FLOAT)) {
		if (relation != '<')
			bounds->low = MAX(bounds->low, sqlite3_value_int64(value));
		if (relation != '>')
			bounds->high = MIN(bounds->high, sqlite3_value_int64(value));
	}
	return type != SQLITE_NULL;
}

static int start_search(sqlite3_vtab_cursor *base, int backward, const char *plan, int argc,
			sqlite3_value **argv)
{
	struct calls_cursor *cursor = (struct calls_cursor *)base;

	call_cursor_close(&cursor->calls);
	cursor->calls.session = NULL;
	cursor->call = NULL;
	cursor->next_session = 0;
	g_clear_pointer(&cursor->function, g_free);
	for (int column = 0; column < N_COLUMNS; column++)
		cursor->bounds[column] = (struct bounds){ INT64_MIN, INT64_MAX };
	for (int i = 0; i < argc; i++)
		if (!take_constraint(cursor, plan[2 * i] - 'a', plan[2 * i + 1], argv[i]))
			return SQLITE_OK;
	if (cursor->source->session)
		search_session(cursor, cursor->source->session, backward);
	return advance(base);
}

static int is_at_end(sqlite3_vtab_cursor *base)
{
	return !((struct calls_cursor *)base)->call;
}

/* NO_TIME stands for NULL. */
static int64_t integer_column(const struct calls_cursor *cursor, enum calls_column column)
{
	const struct call *call = cursor->call;
	const struct session_thread *thread;

	switch (column) {
	case SESSION_ID:
		return cursor->calls.session->id;
	case ID:
		return cursor->calls.id;
	case PARENT_ID:
		return call_parent(cursor->calls.id, call) ?: NO_TIME;
	case THREAD_ID:
		return cursor->calls.thread_id;
	case TID:
		thread = session_thread(cursor->calls.session, cursor->calls.thread_id);
		return thread && thread->tid >= 0 ? thread->tid : NO_TIME;
	case CPU:
		return call->cpu >= 0 ? call->cpu : NO_TIME;
	case FUNCTION_ID:
		return call->function_id;
	case DEPTH:
		return call->depth;
	case START_NS:
		return call->start_ns;
	case DURATION_NS:
		return call_duration(call);
	case ON_CPU_NS:
		return call_on_cpu(call);
	case INSTRUCTIONS:
		return (int64_t)call->instructions;
	case FLAGS:
		return call->flags;
	default:
		return (int64_t)call->start_instruction;
	}
}

static int read_column(sqlite3_vtab_cursor *base, sqlite3_context *result, int column)
{
	const struct calls_cursor *cursor = (struct calls_cursor *)base;
	int64_t value;

	if (column == FUNCTION)
		sqlite3_result_text(
			result,
			session_function(cursor->calls.session, cursor->call->function_id)->name,
			-1, cursor->opened ? SQLITE_TRANSIENT : SQLITE_STATIC);
	else if ((value = integer_column(cursor, (enum calls_column)column)) != NO_TIME)
		sqlite3_result_int64(result, value);
	return SQLITE_OK;
}

static int read_rowid(sqlite3_vtab_cursor *base, sqlite3_int64 *ret_rowid)
{
	const struct calls_cursor *cursor = (struct calls_cursor *)base;

	*ret_rowid = (int64_t)cursor->next_session << ROWID_SESSION_SHIFT | cursor->calls.id;
	return SQLITE_OK;
}

static bool add_table(sqlite3 *db, struct calls_origin source, GError **error)
{
	static const sqlite3_module module = {
		.xConnect = connect_table,
		.xBestIndex = plan_search,
		.xDisconnect = disconnect_table,
		.xOpen = open_cursor,
		.xClose = close_cursor,
		.xFilter = start_search,
		.xNext = advance,
		.xEof = is_at_end,
		.xColumn = read_column,
		.xRowid = read_rowid,
	};

	return sqlite3_create_module_v2(db, "calls", &module, g_memdup2(&source, sizeof(source)),
					g_free) == SQLITE_OK ||
	       fail(error, "%s", sqlite3_errmsg(db));
}

bool calls_table_add(struct session *session, GError **error)
{
	return add_table(session->db, (struct calls_origin){ .session = session }, error);
}

bool calls_table_add_union(sqlite3 *db, const struct store *store, const GArray *ids,
			   GError **error)
{
	return add_table(db, (struct calls_origin){ .store = store, .ids = ids }, error);
}
