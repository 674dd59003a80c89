/* The rows of the source `stacks`. */
#pragma once

#include "daemon/worker/decode/writer.h"

/* After the trace and the samples. */
bool stacks_decode(struct session_writer *writer, GError **error);
