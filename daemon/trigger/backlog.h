/* The incidents between their event and the end of their saving, and the memory that they take.
 * It lives on the freeze thread.
 *
 * A crash gets an incident of its own at once, if need be in spare memory. Other events that come
 * during a save are noted on it, or wait together for the next freeze. A provisional incident is
 * frozen at a fault, and is saved only if a crash claims it; it gives way to all others. So is
 * one that was frozen early, for an event that is still being looked up. Any event from before that
 * freeze may claim it.
 */
#pragma once

#include "daemon/trigger/incident.h"

/* What is frozen, and where incidents go. */
struct freeze_target {
	/* Stop recording, first on @cpu and for the process @pid, unless they are -1. `collect`
	 * must follow. */
	void (*freeze)(void *context, int cpu, int pid);
	struct snapshot *(*collect)(void *context, enum snapshot_place place);
	struct snapshot_sizes (*sizes)(void *context);
	/* Take the rest of what @incident needs from the time of its freeze. */
	void (*cut)(void *context, struct incident *incident);
	/* After `cut`, one of these takes it over. backlog_release() must follow `save`. */
	void (*save)(void *context, struct incident *incident);
	void (*discard)(void *context, struct incident *incident);
	void (*follow_pause_plans)(void *context); /* the gate's have changed */
	void *context;
};

struct backlog {
	struct freeze_target target;
	GPtrArray *frozen, *waiting; /* of incidents, oldest first */
};

/* An event that should be in a session. */
struct claim {
	enum {
		NEEDS_ANY_SESSION, /* even one that was frozen a moment before it */
		NEEDS_LATER_FREEZE,
		NEEDS_OWN_SESSION,
	} need;
	int cpu, pid;
	int64_t at_ns;
	struct crash_identity crash; /* with NEEDS_OWN_SESSION */
	bool limited;
	/* Called at most once, and after any freeze. */
	struct trigger (*make_trigger)(void *context);
	void *context;
};

enum claim_outcome { CLAIM_BEGAN_SESSION, CLAIM_NOTED, CLAIM_DROPPED };

void backlog_init(struct backlog *backlog, struct freeze_target target);
void backlog_clear(struct backlog *backlog);

enum claim_outcome backlog_add(struct backlog *backlog, const struct claim *claim);
/* @incident has been saved, or could not be. The caller frees it. */
void backlog_release(struct backlog *backlog, struct incident *incident);

/* Freeze for @fault, unless that would take memory from a session. Returns whether it froze. */
bool backlog_add_provisional(struct backlog *backlog, struct crash_identity fault, int cpu);
/* Freeze, if @claim would and no other early freeze waits. @frozen gets the claim's context before
 * the rings are copied. The incident is provisional, as EARLY_FREEZE() of the claim's time.
 */
bool backlog_freeze_early(struct backlog *backlog, const struct claim *claim,
			  void (*frozen)(void *context));
/* Harmless if there is none. */
void backlog_drop_provisional(struct backlog *backlog, struct crash_identity fault);
