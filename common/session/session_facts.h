/* The facts of a session's subject. Those that it does not know, or has no subject for, stay NULL.
 */
#pragma once

#include "common/cli/facts.h"
#include "common/session/session.h"

void session_read_facts(struct session *session, struct facts *facts);

/* Such as "SIGSEGV"; NULL if no signal was the trigger. */
char *trigger_signal_name(const struct session_trigger *trigger);
