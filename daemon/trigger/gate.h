/* Decides which events freeze the rings, and accounts for all the others. It lives on the freeze
 * thread. It reads no file, and between an event and the freeze it neither allocates nor waits.
 *
 * So an event that has yet to be looked up freezes the rings early if it is likely to count, and
 * claims that snapshot when it comes back from its inquiry. Any other freezes only then.
 */
#pragma once

#include "daemon/runtime/sheet.h"
#include "daemon/runtime/thread.h"
#include "daemon/trigger/backlog.h"
#include "daemon/trigger/event.h"
#include "daemon/trigger/suppressed.h"

/* Every event ends up in exactly one of the other four. */
struct event_counts {
	uint64_t events;
	uint64_t sessions;   /* froze the rings */
	uint64_t noted;	     /* were added to a session that another began */
	uint64_t suppressed; /* were over a limit, or came during the rule's delay */
	uint64_t dropped;    /* came while paused or busy, or too fast to be read */
};

/* Of freezes that led to nothing. Each leaves the rings blind, and empties an ETR. */
#define IN_VAIN_LIMIT ((struct limit){ 20, 600 * NS_PER_S })

struct rule {
	struct gate *gate;
	struct rule_config *config;
	/* Of a rule that a client armed. It fires once, whatever the limits. */
	uint64_t ticket;
	char *reason;
	bool live; /* its events count */

	char *problem; /* why it cannot fire, or NULL */
	char *note;    /* what else its user should know, or NULL */
	struct event_source *source;
	atomic_bool lacks_cpus;
	uint64_t overflows; /* how often calls came too fast to be timed */

	struct event_counts counts;
	struct usage sessions;
	struct suppressed suppressed;
	struct timer delay;
	struct kept_event *delayed; /* or NULL */
	struct roster *roster;	    /* NULL unless it is narrowed */
	struct usage freezes_in_vain;
};

struct gate {
	struct thread *thread;
	struct tracker *tracker; /* or NULL */
	struct crashes *crashes; /* which belongs to the rules */
	int own_pid;
	struct limits_config limits;
	const char *closed; /* why nothing can be frozen now, or NULL */
	GPtrArray *rules;
	GPtrArray *pause_plans; /* which belong to the rules' sources */
	struct inquiries *inquiries;
	struct usage sessions, bytes;
	struct event_counts manual, total;
	struct backlog backlog;
};

/* @reader serves the inquiries. */
void gate_init(struct gate *gate, struct thread *thread, struct thread *reader,
	       struct tracker *tracker, struct freeze_target target);
void gate_clear(struct gate *gate);

/* Let @rule's events count if it has a source. It carries on from @old, if that is given. */
void gate_admit(struct rule *rule, struct rule *old);
void gate_withdraw(struct rule *rule);

/* @event has happened to a process that may or may not be one that @rule is about. */
void gate_event(struct rule *rule, const struct event *event);
/* The same where the caller has checked that, and nothing is left to look up. */
void gate_checked_event(struct rule *rule, const struct event *event);
/* Would @event make a session now, if @rule is about it? It counts nothing. */
bool gate_would_freeze(struct rule *rule, const struct event *event);
/* Let go of the early freeze for the event at @at_ns, unless it was claimed. @mistaken, if given,
 * is the rule that turned out not to be about the event.
 */
void gate_end_early_freeze(struct gate *gate, int64_t at_ns, struct rule *mistaken);
void gate_events_lost(struct rule *rule, uint64_t count);
/* The `expired` of a rule's delay. */
void gate_delay_ended(void *rule);

/* A client asks for a snapshot, which waits for the memory if need be. Returns why it is refused,
 * or else NULL, having taken @trigger's strings.
 */
const char *gate_request(struct gate *gate, struct trigger *trigger, bool limited);

/* Count what a session of @program wrote towards the daily budget. */
void gate_spend(struct gate *gate, const struct program *program, uint64_t bytes, int64_t when);

/* Add "triggers" and "limits" to @status. */
void gate_status(struct gate *gate, struct sheet status);
