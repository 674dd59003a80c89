/* Writing stacks to ID.raw, in the format of common/perf/stack_format.h. */
#pragma once

#include "common/base/sql.h"

/* @stacks is a stack table. @offset_ns leads from now_ns() to the clock of ID.raw. */
bool stack_rows_write(GHashTable *stacks, int64_t offset_ns, sqlite3 *raw, GError **error);
