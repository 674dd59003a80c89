/* A thread's ranges with its gaps between them, in the order in which the thread met them. */
#pragma once

#include "common/session/gap.h"
#include "daemon/worker/replay/replay.h"

/* An instruction that raised a signal. It did not complete, so no range of the trace holds it. */
struct replay_fault {
	struct replay_range range; /* of it alone; the image is NULL if its bytes are not known */
	const char *cause;	   /* lasts as long as the session */
};

/* Returns false unless the thread's trace leads to a fault. */
bool replay_find_fault(struct replay *replay, struct session *session, int64_t thread_id,
		       struct replay_fault *ret_fault);

struct history_visitor {
	replay_range_fn *take_range; /* no gap follows once it has returned false */
	void (*take_gap)(void *context, const struct gap *gap);
	void *context;
};

/* As replay_thread(), with the gaps from @from to @until, both included. */
bool replay_with_gaps(struct replay *replay, struct session *session,
		      const struct session_thread *thread, uint64_t from, uint64_t until,
		      struct history_visitor visitor, GError **error);
