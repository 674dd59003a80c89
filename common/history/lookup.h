/* What decode asks of a session's history: which bytes were at this address, for this thread, at
 * this time?
 *
 * Trace dates an instruction only as between two timestamps, so each question has a window
 * [from, until] on the clock of ID.raw. It may be as wide as [TIME_MIN, TIME_MAX]. A loaded history
 * does not change, and any number of threads may ask at once.
 */
#pragma once

#include "common/base/sql.h"

struct history;

/* One life of a thread id. It stays at one address for as long as its history. */
struct history_thread {
	int tid, pid;
	const char *comm;		       /* the last that it had */
	const char *cgroup, *unit, *container; /* NULL if unknown */
	int64_t exit_ns;		       /* of its EXIT record; TIME_MAX while it lives */
};

enum history_answer {
	HISTORY_FOUND,
	HISTORY_UNMAPPED,
	HISTORY_AMBIGUOUS, /* different bytes were there within the window */
	HISTORY_LOST,	   /* records were lost, so any answer would be a guess */
	HISTORY_TOO_OLD,   /* the window lies before the log's start */
};

struct history_code {
	uint64_t start, end;  /* the answer is the same for all of these addresses */
	uint64_t file_offset; /* of @start */
	int64_t image;	      /* a row of `images` in ID.raw */
	int64_t stable_until; /* and for every later window that ends before this; may be TIME_MAX
			       */
};

/* Anonymous memory that replaced part of a file, and whose bytes were never read. It may be a copy
 * of that part, so lookups give an image of its own for it, which is no row of `images`.
 */
struct presumed_copy {
	int64_t image, file_image, memory_image;
};

#define MAX_PRESUMED_COPIES 16

struct history *history_load(sqlite3 *raw, GError **error);
void history_free(struct history *history);
DEFINE_AUTO(history)

/* struct presumed_copy, by image. */
const GArray *history_presumed_copies(const struct history *history);

/* The thread that ran under the context id @tid in the window, or NULL if none or several did.
 * A thread runs on in the kernel after its EXIT record, and after an exec that changed its id.
 */
const struct history_thread *history_find_thread(const struct history *history, int tid,
						 int64_t from, int64_t until);

/* The struct history_thread of process @pid that lived at @at_ns. */
GPtrArray *history_threads_of(const struct history *history, int pid, int64_t at_ns);

/* Look in @thread's address space, which may be NULL, and then in the kernel's. If the address
 * was unmapped for part of the window and held one thing for the rest, that is the answer: code
 * ran there. stable_until is set for every answer; the other fields for HISTORY_FOUND.
 */
enum history_answer history_find_code(const struct history *history,
				      const struct history_thread *thread, uint64_t address,
				      int64_t from, int64_t until, struct history_code *ret_code);

struct history_data {
	uint64_t start, end;  /* the answer is the same for all of these addresses */
	int64_t stable_until; /* as for code */
	const char *path;     /* of the mapping; NULL if it is not known */
	uint64_t mapping_start;
	/* The mappings of code at or below the address, and above it. An image of 0 is none. */
	struct history_code code[2];
};

void history_find_data(const struct history *history, const struct history_thread *thread,
		       uint64_t address, int64_t from, int64_t until,
		       struct history_data *ret_data);

/* Did @thread get a new address space within the window? */
bool history_execed(const struct history *history, const struct history_thread *thread,
		    int64_t from, int64_t until);

/* Fill `mappings` and `data_mappings` in @db, with times from @origin_ns, or NULL if that is
 * NO_TIME. Fill `threads` first.
 */
bool history_write_mappings(const struct history *history, sqlite3 *db, int64_t origin_ns,
			    GError **error);
/* The same for `mapping_doubts`. */
bool history_write_doubts(const struct history *history, sqlite3 *db, int64_t origin_ns,
			  GError **error);
