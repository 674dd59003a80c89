/* The tables of ID.db that come from ID.raw without decoding. */
#pragma once

#include "daemon/worker/decode/writer.h"

/* Before the sources, which may add notes of their own. */
bool sideband_notes_write(const struct session_writer *writer, GError **error);
/* The session, its triggers, switches, counters and mappings. */
bool sideband_rows_write(const struct session_writer *writer, GError **error);
/* When the threads are written: say whom a scope kept out of the trace. */
bool sideband_scope_note(const struct session_writer *writer, GError **error);
