/* Whom an event happened to. */
#pragma once

#include "daemon/tracker/facts.h"
#include "daemon/trigger/gate.h"

/* Is it a process that a rule is about, and none of our own? */
enum subject_guess { SUBJECT_IS_NOT, SUBJECT_UNLIKELY, SUBJECT_LIKELY, SUBJECT_IS };

/* For the freeze thread: from what is in memory. */
enum subject_guess subject_guess(const struct rule *rule, const struct event *event);

bool rule_is_narrowed(const struct rule_config *config);
/* Does @config's narrowing take in a thread with @facts, whose strings may be NULL? */
bool facts_match(const struct rule_config *config, const struct thread_facts *facts);
/* Does @text match one of the shell-style @patterns? Anything does if they are NULL. */
bool patterns_match(char *const *patterns, const char *text);

/* "server (pid 12)". The name comes from /proc if @name is NULL. */
char *describe_process(int pid, const char *name);
