/* Finds out whose events they are, so that the freeze thread need not read /proc: whether the rule
 * is about the thread, and the names and the program for the trigger. Another thread reads, and the
 * history is asked about what has ended. Events come back a batch at a time, in the order in which
 * their threads first had one. Call from the freeze thread.
 */
#pragma once

#include "daemon/trigger/gate.h"

typedef void event_fn(struct rule *rule, const struct event *event);

struct inquiries *inquiries_new(struct gate *gate, struct thread *reader);
void inquiries_free(struct inquiries *inquiries);

/* What is known of an event beforehand. Each has more room than the one before. */
enum urgency { INQUIRY_UNLIKELY, INQUIRY_LIKELY, INQUIRY_FROZE_EARLY };

/* If @rule is about it, @take gets @event with nothing left to look up. Fails if too many wait. */
bool inquiries_add(struct inquiries *inquiries, struct rule *rule, const struct event *event,
		   enum urgency urgency, event_fn *take);
/* The events of @old go to @rule instead, or nowhere if that is NULL. */
void inquiries_hand_over(struct inquiries *inquiries, const struct rule *old, struct rule *rule);
