/* How often each source line and each function of a binary ran, by its DWARF. */
#pragma once

#include "daemon/worker/model/profile.h"

struct line_count {
	const char *file;
	int line;
	const char *function; /* if this counts entries into the function that starts at the line */
	uint64_t statement, instance, count;
};

struct line_counts {
	GStringChunk *names;
	GArray *counts; /* struct line_count */
};

struct line_counts *line_counts_new(void);
void line_counts_free(struct line_counts *counts);
DEFINE_AUTO(line_counts)

/* Add all lines that have code in @binary, those that never ran too. False if it has none. */
bool line_counts_add(struct line_counts *counts, const struct profile_binary *binary);

/* Leave one count for each function and for each line, by file: functions first, then lines. */
void line_counts_fold(struct line_counts *counts);
