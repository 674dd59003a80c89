/* Reading a session's calls. The last few chunks stay unpacked, so a call that lies near one read
 * before costs O(1), and any other costs one chunk. Failures go to the session.
 */
#pragma once

#include "common/session/session.h"
#include "common/store/call_chunk.h"

struct cached_chunk;

/* Which calls to read. Chunks that cannot hold one are passed over. */
struct call_query {
	int64_t first_id, last_id;
	bool backward;
	const GArray *functions;	    /* ascending uint32_t ids, or NULL for all */
	int64_t min_start_ns, max_start_ns; /* these and the next two only choose chunks */
	int64_t min_duration_ns;
	uint64_t min_instructions;
};

struct call_cursor {
	struct session *session;
	struct call_query query;
	int64_t id, thread_id; /* of the call that was returned last */
	int64_t next_id;       /* may be moved, to skip calls */
	struct cached_chunk *chunk;
};

struct call_query call_query_ids(int64_t first_id, int64_t last_id);
struct call_query call_query_thread(const struct session_thread *thread);

struct call_cursor call_cursor_open(struct session *session, struct call_query query);
/* NULL at the end. The call lasts until the cursor moves. */
const struct call *call_cursor_next(struct call_cursor *cursor);
/* Go on past the chunks that hold only calls beneath @call, the last that was returned. */
void call_cursor_skip_callees(struct call_cursor *cursor, const struct call *call);
void call_cursor_close(struct call_cursor *cursor);
#define AUTO_CURSOR __attribute__((cleanup(call_cursor_close)))

/* Returns false if there is no call @id; 0 never is one. */
bool call_get(struct session *session, int64_t id, struct call *ret_call);

/* 0 if the call has none. */
static inline int64_t call_parent(int64_t id, const struct call *call)
{
	return call->parent_distance && call->parent_distance < (uint64_t)id
		       ? id - (int64_t)call->parent_distance
		       : 0;
}

/* NO_TIME if unknown. */
static inline int64_t call_duration(const struct call *call)
{
	return call->start_ns == NO_TIME ? NO_TIME : call->duration_ns;
}

static inline int64_t call_on_cpu(const struct call *call)
{
	return call->start_ns == NO_TIME ? NO_TIME : call->on_cpu_ns;
}

/* As it is shown. The row of a caller from the stack starts with its trace, but it did not. */
static inline int64_t call_shown_start(const struct call *call)
{
	return call->flags & CALL_FROM_STACK ? NO_TIME : call->start_ns;
}

static inline int64_t call_end(const struct call *call)
{
	return call->start_ns == NO_TIME ? NO_TIME : time_add(call->start_ns, call->duration_ns);
}

/* Is this a row that functions.calls counts? */
static inline bool call_was_entered(const struct call *call)
{
	return !(call->flags & (CALL_NO_ENTRY | CALL_RESUMED));
}

/* Was it seen from entry to exit? The duration of any other is only a lower bound. */
static inline bool call_is_whole(const struct call *call)
{
	return call_was_entered(call) && !(call->flags & (CALL_NO_EXIT | CALL_SUSPENDED));
}

bool functions_hold(const GArray *functions, uint32_t id);

void call_index_free(struct call_index *index);
