/* Decoding a session that has a branch list in place of trace. */
#pragma once

#include "daemon/worker/decode/decode.h"

/* After decode_stage() on the same @directory: if the session is such a one, add its images, its
 * functions' counts and one stream with the totals to STAGE_DB.
 */
bool counts_decode(const char *directory, const struct decode_options *options, GError **error);
