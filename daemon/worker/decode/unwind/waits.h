/* The source `waits`: where threads slept, for how long, and who woke them. */
#pragma once

#include "daemon/worker/decode/writer.h"

bool waits_decode(struct session_writer *writer, GError **error);
