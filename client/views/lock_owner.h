/* Who holds the mutex that a thread waits for at the trigger, and whom that thread waits for. */
#pragma once

#include "client/support/shown_stack.h"

/* NULL if @thread, which may be NULL, is not known to wait for a mutex. */
char *lock_owner_summary(struct session *session, const struct session_thread *thread);

/* The owners' stacks: printed, or added to @json if that is not NULL. Adds the owners to @shown. */
void show_lock_owners(const struct stack_question *question, const struct session_thread *waiter,
		      GPtrArray *shown, json_object *json);
