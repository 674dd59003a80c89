/* The one way in which a file of an older version is read.
 *
 * A format only ever gains tables, views and columns. Published files never change, so what a file
 * lacks is made up in the connection's temporary schema, whose names hide the file's own: a new
 * table is empty and a new column is NULL. The format's `migration` then fills in what can be
 * known.
 */
#pragma once

#include "common/base/sql.h"

bool sql_migrate(sqlite3 *db, const struct sql_format *format, GError **error);

/* A SELECT of @table's columns in @current from the same table of @old, with NULL for those that it
 * lacks. Sets @ret_lacking to how many those are, unless it is NULL.
 */
char *sql_select_as_current(sqlite3 *old, sqlite3 *current, const char *table, int *ret_lacking,
			    GError **error);
