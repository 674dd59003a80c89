/* The source `spe`: from its records to the rows behind `operations`. */
#pragma once

#include "daemon/worker/decode/writer.h"

bool operations_decode(struct session_writer *writer, GError **error);
