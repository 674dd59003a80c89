/* Writing a branch list in the bare form, which every version of simpleperf reads. */
#pragma once

#include "common/base/sql.h"

#define BRANCH_LIST_TABLES                                                           \
	"CREATE TABLE binaries(id INTEGER PRIMARY KEY, path, build_id, kind, start," \
	" UNIQUE(path, build_id, kind));"                                            \
	"CREATE TABLE entries(binary, address, length, atoms, count,"                \
	" PRIMARY KEY(binary, address, length, atoms)) WITHOUT ROWID"

/* @db has those tables. Only one entry is in memory at a time. */
bool branch_list_write(sqlite3 *db, FILE *out, GError **error);
