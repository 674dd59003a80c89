/* Adding rows, with each value beside the name of its column. Columns that are left out are NULL.
 */
#pragma once

#include "common/base/sql.h"

struct sql_value {
	const char *column;
	int type; /* SQLITE_INTEGER, SQLITE_TEXT, SQLITE_BLOB or SQLITE_NULL */
	int64_t number;
	const void *bytes;
	size_t size;
};

static inline struct sql_value column_int_if(const char *column, bool is_known, int64_t number)
{
	return (struct sql_value){ column, is_known ? SQLITE_INTEGER : SQLITE_NULL,
				   .number = number };
}

static inline struct sql_value column_int(const char *column, int64_t number)
{
	return column_int_if(column, true, number);
}

/* A count or an address. SQLite keeps its bits as a signed number. */
static inline struct sql_value column_unsigned(const char *column, uint64_t number)
{
	return column_int(column, (int64_t)number);
}

/* A tid, a CPU or the like: negative is NULL. */
static inline struct sql_value column_id(const char *column, int64_t id)
{
	return column_int_if(column, id >= 0, id);
}

/* The id of a row: 0 is NULL. */
static inline struct sql_value column_reference(const char *column, int64_t id)
{
	return column_int_if(column, id, id);
}

/* NO_TIME, TIME_MIN and TIME_MAX are NULL. */
static inline struct sql_value column_time(const char *column, int64_t ns)
{
	return column_int_if(column, ns > TIME_MIN && ns != TIME_MAX, ns);
}

static inline struct sql_value column_text(const char *column, const char *text)
{
	return (struct sql_value){ column, SQLITE_TEXT, .bytes = text };
}

static inline struct sql_value column_blob(const char *column, const void *bytes, size_t size)
{
	return (struct sql_value){ column, SQLITE_BLOB, .bytes = bytes, .size = size };
}

/* For many rows, which must all name the same columns. Start with { .db = db, .name = name }. */
struct sql_table {
	sqlite3 *db;
	const char *name;
	sqlite3_stmt *insert;
};

void sql_table_clear(struct sql_table *table);
#define AUTO_TABLE __attribute__((cleanup(sql_table_clear)))

bool sql_table_add_values(struct sql_table *table, GError **error, const struct sql_value *values);
bool sql_add_values(sqlite3 *db, const char *table, GError **error, const struct sql_value *values);

#define sql_table_add(table, error, ...) \
	sql_table_add_values(table, error, (const struct sql_value[]){ __VA_ARGS__, { 0 } })
/* One row. */
#define sql_add_row(db, table, error, ...) \
	sql_add_values(db, table, error, (const struct sql_value[]){ __VA_ARGS__, { 0 } })
