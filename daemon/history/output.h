/* Where the parts of a slice are written. */
#pragma once

#include "common/raw.h"
#include "common/store.h"
#include "daemon/history/writer.h"

struct slice_output {
	const struct stage *stage;
	sqlite3 *raw;
	struct history_writer *writer;
};
