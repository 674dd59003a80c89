/* The writer of ID.db. It owns the ids of threads, functions and frames, and writes those tables,
 * the images and the sideband once every source has added its own rows.
 */
#pragma once

#include "common/base/sql_row.h"
#include "common/store/sources.h"
#include "daemon/worker/decode/raw_input.h"
#include "daemon/worker/model/images.h"

/* A row of `threads`. Its times are the session's. */
struct thread_row {
	int64_t id;
	int tid, pid; /* -1 if unknown */
	const struct history_thread *known;
	const struct stream *home; /* of a thread that its id does not tell apart, such as idle */
	int64_t from_ns, until_ns; /* of its trace, or else of all that was seen of it */
	uint64_t operations;

	bool is_traced; /* the rest is NULL unless it is */
	uint64_t instructions;
	int64_t first_call_id, calls;
};

struct session_writer {
	struct raw_input *input;
	const struct decode_options *options;
	sqlite3 *db;

	/* What the most exact source says of the session. */
	const char *engine, *time_source;
	int sample_hz;

	GPtrArray *functions; /* by id less 1 */
	/* How many of the first functions have counts of calls, and how many have totals too. */
	unsigned counted_functions, totalled_functions;

	GPtrArray *threads;
	GHashTable *thread_set, *frames, *markers;
	struct sql_table frame_rows;
};

struct session_writer *session_writer_new(struct raw_input *input,
					  const struct decode_options *options, sqlite3 *db);
void session_writer_free(struct session_writer *writer);
DEFINE_AUTO(session_writer)

/* The row of a thread, which is added if it is new. @known and @home may be NULL. */
struct thread_row *writer_thread(struct session_writer *writer, int tid,
				 const struct history_thread *known, const struct stream *home);
/* The same for the thread that a source saw at @at_ns, on the clock of ID.raw. */
struct thread_row *writer_thread_seen(struct session_writer *writer, int pid, int tid,
				      int64_t at_ns);
void writer_see_thread(const struct session_writer *writer, struct thread_row *thread,
		       int64_t at_ns);

uint32_t writer_function_id(struct session_writer *writer, struct function *function);
/* The id of a row of `functions` that is no function, and is called "[@text]". */
uint32_t writer_marker_id(struct session_writer *writer, const char *text);
/* The id of the row of `frames` for a function under @parent, which may be 0. 0 on failure. */
uint32_t writer_frame_id(struct session_writer *writer, uint32_t parent, uint32_t function_id,
			 bool kernel, GError **error);

/* A row of `sources`. Its times are on the clock of ID.raw. */
struct source_window {
	enum source_kind kind;
	int cpu;		   /* or -1 */
	int64_t from_ns, until_ns; /* or NO_TIME */
	int rate;		   /* samples a second, or 0 */
};

bool writer_add_source(struct session_writer *writer, struct source_window window, GError **error);

/* After the last source. */
bool session_writer_finish(struct session_writer *writer, GError **error);
