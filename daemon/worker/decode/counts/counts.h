/* The source `counts`: a branch list, which says how often code ran, but not when. */
#pragma once

#include "daemon/worker/decode/writer.h"

/* Add the functions' counts, and one stream with the totals. */
bool counts_decode(struct session_writer *writer, GError **error);
