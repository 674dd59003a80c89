/* The source `samples`: where threads ran, at intervals. */
#pragma once

#include "daemon/worker/decode/writer.h"

bool samples_decode(struct session_writer *writer, GError **error);
/* Once the writer has finished: say in a note which images lack frame pointers. */
bool samples_note_cuts(struct session_writer *writer, GError **error);
