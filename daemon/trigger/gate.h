/* Decides which events freeze the rings, and accounts for all the others. It lives on the freeze
 * thread, and between an event and the freeze it neither allocates nor waits.
 */
#pragma once

#include "common/json.h"
#include "daemon/thread.h"
#include "daemon/trigger/incident.h"
#include "daemon/trigger/limit.h"

/* What the gate freezes. */
struct gate_target {
	void (*freeze)(void *context, int cpu);
	/* Fill in the snapshot, and see that gate_release() is called when it has been saved. */
	void (*collect)(void *context, struct incident *incident);
	void *context;
	struct tracker *tracker; /* or NULL */
};

/* Every event ends up in exactly one of the other four. */
struct event_counts {
	uint64_t events;
	uint64_t sessions;   /* froze the rings */
	uint64_t noted;	     /* were added to a session that another began */
	uint64_t suppressed; /* were over a limit, or came during the rule's delay */
	uint64_t dropped;    /* came while paused or busy, or too fast to be read */
};

struct event {
	int pid, tid, cpu; /* -1 if none */
	int64_t at_ns;
	/* The reason. It is asked for only if it will be kept, and then after the freeze. */
	char *(*describe)(const struct event *event);
	const void *detail;
};

#define SUBJECT_CACHE_SIZE 64

struct rule {
	struct gate *gate;
	struct rule_config *config;
	/* Of a rule that a client armed. It fires once, whatever the limits. */
	uint64_t ticket;
	char *reason;
	bool live; /* its events count */

	char *problem; /* why it cannot fire, or NULL */
	char *note;    /* what else its user should know, or NULL */
	struct source *source;
	atomic_bool lacks_cpus;
	uint64_t overflows; /* how often calls came too fast to be timed */

	struct event_counts counts;
	struct limiter limiter;
	struct timer delay;
	struct trigger delayed; /* its `rule` is NULL unless one is waiting */
	struct subject_verdict {
		int tid;
		bool matches;
		int64_t at_ns;
	} subjects[SUBJECT_CACHE_SIZE];
};

struct gate {
	struct thread *thread;
	struct gate_target target;
	int own_pid;
	struct limits_config limits;
	const char *closed; /* why nothing can be frozen now, or NULL */
	GPtrArray *rules;
	unsigned inquiries; /* to the tracker, that are not yet answered */
	struct limiter overall;
	struct budget budget;
	struct event_counts manual, total;
	struct incident *saving; /* which has the snapshot's memory */
	struct incident *next;	 /* of the triggers that wait for that memory */
};

void gate_init(struct gate *gate, struct thread *thread, struct gate_target target);
void gate_clear(struct gate *gate);

/* Let @rule's events count if it has a source. It carries on from @old, if that is given. */
void gate_admit(struct rule *rule, struct rule *old);
void gate_withdraw(struct rule *rule);

/* @event has happened to a process that may or may not be one that @rule is about. */
void gate_event(struct rule *rule, const struct event *event);
/* The same where the caller has checked that. */
void gate_checked_event(struct rule *rule, const struct event *event);
void gate_events_lost(struct rule *rule, uint64_t count);
/* The `expired` of a rule's delay. */
void gate_delay_ended(void *rule);

/* A client asks for a snapshot, which waits for the memory if need be. Takes over @trigger's
 * strings. Returns why it is refused, or NULL.
 */
const char *gate_request(struct gate *gate, struct trigger *trigger, bool limited);

/* The incident that was being saved is no longer needed. */
void gate_release(struct gate *gate);

/* Add "triggers" and "limits" to @status. */
void gate_status(struct gate *gate, json_object *status);
