/* A point in a thread's life, by each of its three measures: time, instructions and calls. */
#pragma once

#include "common/session/calls.h"

struct moment {
	int64_t ns; /* TIME_MIN and TIME_MAX at the two ends */
	uint64_t
		instruction; /* on the thread's own count; interpolated between calls and returns */
	int64_t next_call_id; /* the calls before this one have been entered */
	int64_t running;      /* the innermost call that has not ended, or 0 */
};

/* Just after all that happened at @ns. From the end of the thread's trace on, what runs is what ran
 * at that end.
 */
struct moment moment_at(struct session *session, const struct session_thread *thread, int64_t ns);

/* The int64_t ids of call @id and its callers, innermost first. */
GArray *call_stack(struct session *session, int64_t id);
