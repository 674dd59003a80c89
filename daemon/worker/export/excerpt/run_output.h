/* A run of a bundle, written as its bytes are made. */
#pragma once

#include "common/store/raw.h"

struct run_output {
	sqlite3 *bundle;
	int64_t id;
	int trace_id;	   /* for formatter frames; -1 for none */
	GByteArray *bytes; /* append here */
	GByteArray *ready; /* framed, and short of a chunk */
};

#define AUTO_RUN __attribute__((cleanup(run_output_clear)))
void run_output_clear(struct run_output *output);

/* Start with { .bundle = bundle, .trace_id = id }. */
bool run_output_begin(struct run_output *output, const struct raw_run *run, GError **error);
/* Store the whole chunks that there are; at the end of the run, everything. */
bool run_output_drain(struct run_output *output, bool ends_run, GError **error);
