/* Has the kernel pause a CPU's trace at a rule's event, so that nothing is overwritten before the
 * freeze. The rule still needs its own events. Not for the main thread or the freeze thread.
 */
#pragma once

#include "daemon/trigger/gate.h"

struct rule_pause;

/* @filter may be NULL. Returns NULL where trace cannot be paused, and for a rule with a delay,
 * which wants what follows its event. */
struct rule_pause *rule_pause_new(struct rule *rule, const char *tracepoint, const char *filter);
void rule_pause_free(struct rule_pause *pause);
