/* A bundle: one SQLite file that carries a session to another machine.
 *
 * It has the tables of ID.raw, and `files` with the session's images. It holds no decoded data: the
 * reader decodes it again, and so need trust none.
 */
#pragma once

#include "common/store/raw.h"

#define BUNDLE_ID 0x4254626e /* "BTbn" */
#define BUNDLE_VERSION 2

/* A file is stored in numbered zstd frames of at most RAW_CHUNK_SIZE bytes each. */
#define BUNDLE_FILES_SCHEMA \
	"CREATE TABLE files(name TEXT, number INTEGER, data BLOB, PRIMARY KEY(name, number));"

/* Only its id, version and name are set; the schema is ID.raw's. */
extern const struct sql_format bundle_format;

/* Open @path so that nothing that it defines can run. */
sqlite3 *bundle_open(const char *path, GError **error);

/* Copy the rows of every table of ID.raw from @from to @to, which is empty and has those tables.
 * @from is not trusted: each table must be a plain one, each value must have its column's type, and
 * the values may have @max_bytes in all. What an older @from lacks stays empty.
 */
bool bundle_copy_tables(sqlite3 *from, sqlite3 *to, uint64_t max_bytes, GError **error);

/* Fails if reading @name would run anything that @db defines. Sets @ret_exists. */
bool bundle_check_table(sqlite3 *db, const char *name, bool *ret_exists, GError **error);
