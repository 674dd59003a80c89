/* Reading the operations that SPE sampled. Failures go to the session. */
#pragma once

#include "common/session/session.h"
#include "common/store/operation.h"

/* An instruction. Its texts may be NULL. */
struct operation_site {
	uint32_t function_id;
	uint64_t address, file_offset;
	int64_t image_id; /* 0 if its code is not known */
	const char *file;
	int line;
};

/* A variable; or else a mapping, which has a `start` only if it has no name of its own. */
struct data_object {
	const char *variable, *path; /* both NULL if it is not known */
	uint64_t start;
	uint32_t group; /* the id of the first that is the same thing, in whichever process */
};

const struct operation_site *operation_site(struct session *session, uint32_t id);
const struct data_object *data_object(struct session *session, uint32_t id);

/* Goes through a CPU's operations in order of time, but through the CPUs in any order. */
struct operation_cursor {
	struct session *session;
	sqlite3_stmt *chunks;
	struct operation *chunk;
	size_t next, count;
	int64_t from_ns, until_ns;

	/* Of the last operation. */
	int cpu;	 /* or -1 */
	int64_t midr;	 /* or -1 */
	uint64_t weight; /* how many it stands for; 1 if the period is not known */
};

/* With TIME_MIN and TIME_MAX, it has those without times too. */
struct operation_cursor operation_cursor_open(struct session *session, int64_t from_ns,
					      int64_t until_ns);
/* NULL at the end. */
const struct operation *operation_cursor_next(struct operation_cursor *cursor);
void operation_cursor_close(struct operation_cursor *cursor);
#define AUTO_OPERATIONS __attribute__((cleanup(operation_cursor_close)))

struct operation_sampling {
	uint64_t operations, period; /* the second is 0 if it is not known */
	const char *filters;	     /* as perf's terms, or NULL */
};

struct operation_sampling operation_sampling(struct session *session);

/* Give @db the relation `operations`. Without a @session it has no rows. */
bool operations_table_add(sqlite3 *db, struct session *session, GError **error);
