/* Where a rule's events come from. Sources are opened and closed on the setup thread, which may
 * block; most do their waiting on the freeze thread.
 */
#pragma once

#include "daemon/trigger/gate.h"

struct event_source {
	void (*free)(struct event_source *source);
	/* If given: watch the CPUs that have come online, and try again what has failed. */
	bool (*refresh)(struct event_source *source, GError **error);
	/* If given, on the freeze thread: add to the rule's @row of the status, which has @reason,
	 * or change it. */
	void (*status)(struct event_source *source, const char *reason, struct sheet row);
};

struct source_context {
	struct thread *setup;
	const struct config *config;
	struct application_socket *application;
};

/* Returns NULL if this machine cannot serve the rule. @context outlives the source. */
typedef struct event_source *source_open_fn(struct rule *rule, const struct source_context *context,
					    GError **error);

source_open_fn signal_source_open, tracepoint_source_open, function_source_open,
	pressure_source_open, journal_source_open, timer_source_open, application_source_open;

/* Say what `status` shows for @rule, and log a new problem. Either may be NULL. */
void rule_report(struct rule *rule, const char *problem, const char *note);

/* Watch @watch on the freeze thread, and stop. */
void rule_watch(struct rule *rule, struct watch *watch);
void rule_unwatch(struct rule *rule, struct watch *watch);
