/* The rows of a query as JSON objects. They are written directly, as there may be millions. */
#pragma once

#include "common/base/sql.h"

struct json_rows;

/* With @relation, each object starts with a member of that name. */
struct json_rows *json_rows_new(sqlite3_stmt *query, const char *relation);
void json_rows_free(struct json_rows *rows);
DEFINE_AUTO(json_rows)

/* The query's current row, without a newline. */
void json_rows_print(const struct json_rows *rows, FILE *out);

/* Is this column of the result one of the schema's addresses, unchanged? */
bool column_is_address(sqlite3_stmt *query, int column);
