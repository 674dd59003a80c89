/* Whether cache misses or mispredicted branches account for a stretch of a thread's time. */
#pragma once

#include "common/base/json.h"
#include "common/session/session.h"

/* A sentence, or NULL if SPE does not account for it or has too few samples to tell. Open bounds
 * stand for the thread's first and last sample.
 */
char *stall_summary(struct session *session, const struct session_thread *thread, int64_t from_ns,
		    int64_t until_ns);
/* The same with the thread and the times: printed, or added to @json if that is not NULL. Returns
 * whether there is one.
 */
bool show_stall(struct session *session, const struct session_thread *thread, int64_t from_ns,
		int64_t until_ns, json_object *json);
