/* The relation `operations`, as a virtual table over the chunks. */
#include "common/base/sql_row.h"
#include "common/session/operations.h"

#define SCHEMA                                                                                    \
	"CREATE TABLE x(at_ns INTEGER, cpu INTEGER, tid INTEGER, address INTEGER, function TEXT," \
	" kind TEXT, events INTEGER, total_cycles INTEGER, issue_cycles INTEGER,"                 \
	" translation_cycles INTEGER, data_address INTEGER, target INTEGER, data_source INTEGER," \
	" weight INTEGER, thread_id INTEGER, function_id INTEGER, file TEXT, line INTEGER,"       \
	" conditional INTEGER, indirect INTEGER, data_from TEXT, variable TEXT, mapping TEXT)"

enum operations_column {
	AT_NS,
	CPU,
	TID,
	ADDRESS,
	FUNCTION,
	KIND,
	EVENTS,
	TOTAL_CYCLES,
	ISSUE_CYCLES,
	TRANSLATION_CYCLES,
	DATA_ADDRESS,
	TARGET,
	DATA_SOURCE,
	WEIGHT,
	THREAD_ID,
	FUNCTION_ID,
	SOURCE_FILE,
	SOURCE_LINE,
	CONDITIONAL,
	INDIRECT,
	DATA_FROM,
	VARIABLE,
	MAPPING,
};

/* High, so that a join reads it once, in its outer loop. */
#define SCAN_COST 1e9

struct operations_table {
	sqlite3_vtab base;
	struct session *session;
};

struct operations_scan {
	sqlite3_vtab_cursor base;
	struct operation_cursor cursor;
	const struct operation *operation;
	int64_t row;
};

static int connect_operations(sqlite3 *db, void *session, UNUSED int argc,
			      UNUSED const char *const *argv, sqlite3_vtab **ret_table,
			      UNUSED char **ret_error)
{
	const int result = sqlite3_declare_vtab(db, SCHEMA);

	if (result == SQLITE_OK)
		*ret_table = g_memdup2(&(struct operations_table){ .session = session },
				       sizeof(struct operations_table));
	return result;
}

static int free_table(sqlite3_vtab *table)
{
	g_free(table);
	return SQLITE_OK;
}

static int plan_scan(UNUSED sqlite3_vtab *table, sqlite3_index_info *plan)
{
	plan->estimatedCost = SCAN_COST;
	return SQLITE_OK;
}

static int open_scan(UNUSED sqlite3_vtab *table, sqlite3_vtab_cursor **ret_cursor)
{
	*ret_cursor = g_malloc0(sizeof(struct operations_scan));
	return SQLITE_OK;
}

static int close_scan(sqlite3_vtab_cursor *base)
{
	operation_cursor_close(&((struct operations_scan *)base)->cursor);
	g_free(base);
	return SQLITE_OK;
}

static int step_scan(sqlite3_vtab_cursor *base)
{
	struct operations_scan *scan = (struct operations_scan *)base;
	g_autoptr(GError) error = NULL;

	scan->operation = operation_cursor_next(&scan->cursor);
	scan->row++;
	if (session_check(scan->cursor.session, &error))
		return SQLITE_OK;
	sqlite3_free(base->pVtab->zErrMsg);
	base->pVtab->zErrMsg = sqlite3_mprintf("%s", error->message);
	return SQLITE_ERROR;
}

static int start_scan(sqlite3_vtab_cursor *base, UNUSED int number, UNUSED const char *plan,
		      UNUSED int argc, UNUSED sqlite3_value **argv)
{
	struct session *session = ((struct operations_table *)base->pVtab)->session;
	struct operations_scan *scan = (struct operations_scan *)base;

	if (!session)
		return SQLITE_OK;
	operation_cursor_close(&scan->cursor);
	scan->cursor = operation_cursor_open(session, TIME_MIN, TIME_MAX);
	scan->row = 0;
	return step_scan(base);
}

static int has_ended(sqlite3_vtab_cursor *base)
{
	return !((struct operations_scan *)base)->operation;
}

static struct sql_value operation_column(const struct operations_scan *scan, int column)
{
	const struct operation *operation = scan->operation;
	struct session *session = scan->cursor.session;
	const struct operation_site *site = operation_site(session, operation->site_id);
	const struct session_thread *thread;
	const bool is_branch = operation->kind == OPERATION_BRANCH;

	switch ((enum operations_column)column) {
	case AT_NS:
		return column_time(NULL, operation->at_ns);
	case CPU:
		return column_id(NULL, scan->cursor.cpu);
	case TID:
		thread = session_thread(session, operation->thread_id);
		return column_id(NULL, thread ? thread->tid : -1);
	case ADDRESS:
		return column_unsigned(NULL, site->address);
	case FUNCTION:
		return column_text(NULL, session_function(session, site->function_id)->name);
	case KIND:
		return column_text(NULL, operation_kind_name(operation->kind));
	case EVENTS:
		return column_unsigned(NULL, operation->events);
	case TOTAL_CYCLES:
	case ISSUE_CYCLES:
	case TRANSLATION_CYCLES:
		return column_int_if(
			NULL, operation->flags & OPERATION_HAS_CYCLES << (column - TOTAL_CYCLES),
			operation->cycles[column - TOTAL_CYCLES]);
	case DATA_ADDRESS:
	case TARGET:
		return column_int_if(NULL,
				     operation->flags & OPERATION_HAS_OPERAND &&
					     is_branch == (column == TARGET),
				     (int64_t)operation->operand);
	case DATA_SOURCE:
		return column_int_if(NULL, operation->flags & OPERATION_HAS_SOURCE,
				     operation->source);
	case WEIGHT:
		return column_unsigned(NULL, scan->cursor.weight);
	case THREAD_ID:
		return column_int(NULL, operation->thread_id);
	case FUNCTION_ID:
		return column_int(NULL, site->function_id);
	case SOURCE_FILE:
		return column_text(NULL, site->file);
	case SOURCE_LINE:
		return column_reference(NULL, site->line);
	case CONDITIONAL:
		return column_int_if(NULL, is_branch, !!(operation->flags & OPERATION_CONDITIONAL));
	case INDIRECT:
		return column_int_if(NULL, is_branch, !!(operation->flags & OPERATION_INDIRECT));
	case DATA_FROM:
		return column_text(NULL, operation_origin(operation, scan->cursor.midr).name);
	case VARIABLE:
		return column_text(NULL, data_object(session, operation->object_id)->variable);
	default:
		return column_text(NULL, data_object(session, operation->object_id)->path);
	}
}

static int give_column(sqlite3_vtab_cursor *base, sqlite3_context *result, int column)
{
	const struct sql_value value = operation_column((struct operations_scan *)base, column);

	if (value.type == SQLITE_INTEGER)
		sqlite3_result_int64(result, value.number);
	else if (value.bytes)
		sqlite3_result_text(result, value.bytes, -1, SQLITE_STATIC);
	return SQLITE_OK;
}

static int give_rowid(sqlite3_vtab_cursor *base, sqlite3_int64 *ret_rowid)
{
	*ret_rowid = ((struct operations_scan *)base)->row;
	return SQLITE_OK;
}

bool operations_table_add(sqlite3 *db, struct session *session, GError **error)
{
	static const sqlite3_module module = {
		.xConnect = connect_operations,
		.xBestIndex = plan_scan,
		.xDisconnect = free_table,
		.xOpen = open_scan,
		.xClose = close_scan,
		.xFilter = start_scan,
		.xNext = step_scan,
		.xEof = has_ended,
		.xColumn = give_column,
		.xRowid = give_rowid,
	};

	return sqlite3_create_module(db, "operations", &module, session) == SQLITE_OK ||
	       fail(error, "%s", sqlite3_errmsg(db));
}
