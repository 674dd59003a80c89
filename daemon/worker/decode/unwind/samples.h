/* Decoding a session that has stack samples in place of trace. */
#pragma once

#include "daemon/worker/decode/raw_input.h"

/* Fill every table of @db. */
bool samples_decode(struct raw_input *source, sqlite3 *db, GError **error);
