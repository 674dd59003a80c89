/* Whom an event happened to. */
#pragma once

#include "daemon/tracker/facts.h"
#include "daemon/trigger/gate.h"

/* Is it a process that @rule is about, and none of our own? For the freeze thread. If it has
 * already gone the answer is no, and the event reaches the gate a moment later should the history
 * differ.
 */
bool subject_matches(struct rule *rule, const struct event *event);
/* The same, but the history is not asked. */
bool subject_is_known_to_match(struct rule *rule, const struct event *event);

/* Does @config's narrowing take in a thread with @facts, whose strings may be NULL? */
bool facts_match(const struct rule_config *config, const struct thread_facts *facts);
/* Does @text match one of the shell-style @patterns? Anything does if they are NULL. */
bool patterns_match(char *const *patterns, const char *text);

/* "server (pid 12)" */
char *describe_process(int pid);
