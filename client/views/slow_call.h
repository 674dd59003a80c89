/* The call that fired a `slower_than` rule, which may be far longer than the trace. */
#pragma once

#include "client/views/account.h"

struct fired_call {
	struct session *session;
	const struct session_thread *thread; /* NULL if no source saw it */
	GArray *functions;		     /* the ids of its function; may be empty */
	int64_t from_ns, until_ns;	     /* the second as far as it is known to have lasted */
	bool has_ended;
	int64_t call_id; /* its row of `calls`, or 0 */
	bool entry_is_traced;
	struct account *account; /* NULL without a thread */
};

/* NULL unless such a rule made the session. */
struct fired_call *fired_call_find(struct session *session);
void fired_call_free(struct fired_call *call);
DEFINE_AUTO(fired_call)

/* Does @name, as a user types it, stand for its function? */
bool fired_call_is_of(const struct fired_call *call, const char *name);

/* A sentence or two, with the owner of the mutex that it waits for. */
char *fired_call_summary(const struct fired_call *call);
void fired_call_print_parts(const struct fired_call *call);
void fired_call_to_json(json_object *object, const struct fired_call *call);
