/* What samples and waits share: reading their chunks, and turning their stacks into `frames`. */
#pragma once

#include "daemon/worker/decode/unwind/unwinder.h"
#include "daemon/worker/decode/writer.h"

struct stack_chunks {
	const char *what;   /* for errors, such as "samples" */
	const char *query;  /* of ID.raw; its first column is a chunk */
	size_t prefix_size; /* what a record has before its struct stored_sample */
	/* @record may be changed. @row is that of its chunk. */
	bool (*take)(void *context, void *record, sqlite3_stmt *row, GError **error);
	void *context;
};

bool stack_chunks_read(sqlite3 *raw, struct stack_chunks chunks, GError **error);

/* The id of the innermost of @frames, which unwind() gave together with @cut; 0 on failure. */
uint32_t stack_frame_id(struct session_writer *writer, const GArray *frames, const char *cut,
			GError **error);
