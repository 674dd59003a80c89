/* The threads that a narrowed rule is about, as far as the history knows: a bit for each id, which
 * the freeze thread can test at once. It lags, and misses a move to another control group, so it
 * only says when to freeze. An inquiry says whether the event counts.
 */
#pragma once

#include "daemon/images/tracker.h"

struct roster;

/* Not on the freeze thread. NULL unless @config is narrowed. @tracker may be NULL. */
struct roster *roster_open(struct rule_config *config, struct tracker *tracker);
/* Stop following the history, and let go. */
void roster_close(struct roster *roster);

/* The rest are for any thread. Those that take a reference or drop one also take NULL. */
struct roster *roster_ref(struct roster *roster);
void roster_unref(struct roster *roster);

bool roster_has(const struct roster *roster, int id);
/* Note what the thread @tid is now. Returns whether the rule is about it. */
bool roster_learn(struct roster *roster, int tid, const struct thread_facts *facts);
