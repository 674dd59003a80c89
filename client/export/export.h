/* The exports that need only ID.db. The worker makes those that need trace or ELF. */
#pragma once

#include "client/support/view.h"
#include "common/cli/output_file.h"

struct export_job {
	struct session *session;
	const struct filter *filter;
	const GPtrArray *threads;
	struct output_file *output;

	const char *relation;		  /* for ndjson: the only one, or NULL */
	bool by_time;			  /* for folded */
	uint64_t max_calls;		  /* for html */
	const struct page_answer *answer; /* for html */

	uint64_t items; /* how many calls, stacks or rows were written */
};

/* Failures to read go to the session, and those to write stay with the stream. */
bool export_folded(struct export_job *job, GError **error);
bool export_html(struct export_job *job, GError **error);
bool export_ndjson(struct export_job *job, GError **error);
bool export_perfetto(struct export_job *job, GError **error);
bool export_pprof(struct export_job *job, GError **error);
bool export_sqlite(struct export_job *job, GError **error);
