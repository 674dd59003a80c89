/* A decoded session, open for reading.
 *
 * A file that opens may still prove damaged later. From then on reads give nothing, and
 * session_check() gives the first failure: call it before trusting an answer.
 */
#pragma once

#include "common/store/session_name.h"
#include "common/store/session_schema.h"
#include "common/store/sources.h"
#include "common/store/store.h"

struct session_thread {
	int64_t id;
	int tid, pid;		 /* -1 if unknown */
	const char *comm, *unit; /* NULL if unknown */
	unsigned sources;	 /* SOURCE_BIT() of each that saw it */
	uint64_t instructions;
	int64_t from_ns, until_ns; /* of its trace, or else of all that was seen of it */
	int64_t first_call_id, calls;
	uint64_t samples, operations;
};

struct session_function {
	const char *name, *image;
	const char *syscall; /* which one a "[syscall]" is, if its code shows that; else NULL */
	const char *label;   /* the name, and a remark if its code is shared */
	GStrv sharers;	     /* the other functions that have this code, or NULL */
};

struct session_trigger {
	const char *rule, *reason;
	int tid, cpu;
	int64_t event_ns, freeze_ns;
	int pid;			/* of the process that the session is about, or -1 */
	const char *process, *function; /* its name, and the function of a function rule */
	int64_t began_ns;		/* of the slow call, or NO_TIME */
};

/* Over all CPUs. The times may be NO_TIME. */
struct source_reach {
	bool is_held;
	int64_t from_ns, until_ns;
};

struct session {
	int64_t id;
	struct store *store;
	sqlite3 *db;
	GError *error;

	const char *host, *wall_time, *source, *origin, *time_source;
	bool is_early; /* it is ID.early, and so only a part */
	bool has_times;
	bool has_only_ticks;	      /* its times are of a clock whose rate is unknown */
	bool has_bad_times;	      /* a stream has a gap for its timestamps */
	enum source_kind best_source; /* SOURCE_TRACE, SOURCE_SAMPLES, or else SOURCE_SPE */
	struct source_reach reach[N_SOURCE_KINDS];
	int sample_hz; /* 0 if it has no samples */
	struct session_trigger
		trigger; /* the one that froze the rings; `rule` is NULL if none did */

	/* Read when first needed. */
	GStringChunk *strings;
	GArray *threads;
	GHashTable *functions;
	sqlite3_stmt *function_query;
	struct call_index *calls;
	GArray *frames, *operation_sites, *data_objects;
};

/* The store and the id of the session that @name stands for: an id, "last", or the path of a
 * bundle, which the worker unpacks into a cache. @store_path is as for store_choose(). The error's
 * code is EINVAL if @name is none of these.
 */
struct store *session_locate(const char *store_path, const char *name, int64_t *ret_id,
			     GError **error);

struct session *session_open(const char *store_path, const char *name, GError **error);
/* Fails, saying what to do, unless the session is decoded. */
struct session *session_open_id(const struct store *store, int64_t id, GError **error);
/* The same, but until then the early answer will do, if there is one. */
struct session *session_open_soonest(const struct store *store, int64_t id, GError **error);
/* One that is in no store yet, and so has neither `store` nor `id`. */
struct session *session_open_file(const char *path, GError **error);
void session_free(struct session *session);
DEFINE_AUTO(session)

/* Why a session that is `failed` could not be decoded. */
char *session_failure(const struct store *store, int64_t id);

bool session_check(const struct session *session, GError **error);
/* Fails if the session has no trace, saying what works with it. */
bool session_check_exact(const struct session *session, GError **error);
/* Where a read that may fail puts its error: NULL once there is one. */
GError **session_error(struct session *session);

/* As sql_query() and sql_next(), but failures go to the session. The statement may be NULL. */
#define session_query(session, ...) sql_query((session)->db, session_error(session), __VA_ARGS__)
bool session_next(struct session *session, sqlite3_stmt *statement);
/* A copy of a column that lasts as long as the session, or NULL. */
const char *session_text(struct session *session, sqlite3_stmt *statement, int column);

/* struct session_thread, by id. */
const GArray *session_threads(struct session *session);
const struct session_thread *session_thread(struct session *session, int64_t id);
/* The thread that had @tid at @ns, or else nearest to then. NULL if no source saw one. */
const struct session_thread *session_thread_by_tid(struct session *session, int tid, int64_t ns);

/* Never NULL, nor is the name. */
const struct session_function *session_function(struct session *session, uint32_t id);

/* The uint32_t ids, ascending, of the functions that @name stands for: a name with or without its
 * parameters, a mangled name, or a pattern with * and ?. Clones such as f.constprop.0 stand for f
 * if it has no other code. Any alias will do, and so will the end of a Rust path.
 */
GArray *session_match_functions(struct session *session, const char *name);
/* The same, but fails, suggesting a name, if there is none. */
GArray *session_find_functions(struct session *session, const char *name, GError **error);
