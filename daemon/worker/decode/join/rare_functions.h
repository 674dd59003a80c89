/* The table `rare_functions`, by which a reader finds a function's few calls in a large session. */
#pragma once

#include "common/base/sql.h"

struct rare_functions;

struct rare_functions *rare_functions_new(void);
void rare_functions_free(struct rare_functions *rare);
/* @summary is that of a chunk, from call_chunk_pack(). */
void rare_functions_note(struct rare_functions *rare, int64_t data_id, GBytes *summary);
bool rare_functions_write(const struct rare_functions *rare, sqlite3 *db, int64_t all_chunks,
			  GError **error);
