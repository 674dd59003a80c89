/* The source `trace`: the rows of its streams, its threads and their gaps. */
#pragma once

#include "daemon/worker/decode/writer.h"

/* Follow and join the trace, and add its rows. */
bool trace_decode(struct session_writer *writer, GError **error);
