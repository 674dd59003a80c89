/* Unpacks the runs into the spool, and cuts each stream into pieces at sync points. */
#pragma once

#include "daemon/worker/decode/raw_input.h"

/* How far into the next piece a hand-over may lie. */
#define PIECE_OVERLAP 512

/* Where the cuts fall depends on the trace alone. ID.db numbers pieces, so they must stay there. */
bool spool_fill(struct raw_input *source, GError **error);
