/* Capture and triggers as the main thread sees them.
 *
 * The real-time freeze thread owns the rings and the gate. The setup thread does what is slow for
 * it: reading sysfs, placing probes, faulting memory in. Every function here returns at once, and
 * every callback comes on the main thread.
 */
#pragma once

#include "daemon/capture/pause_plan.h"
#include "daemon/trigger/gate.h"

struct recorder;

/* @error is why it was refused, or NULL. @note may be NULL. */
typedef void recorder_answer_fn(void *context, uint64_t ticket, const GError *error,
				const char *note);

struct recorder_options {
	sd_event *loop;
	struct tracker *tracker;     /* NULL if there is no history; nothing is traced then */
	const char *history_problem; /* why not */
	const char *application_socket;
	/* Takes over the incident. It must be given back by recorder_release(). */
	void (*frozen)(void *context, struct incident *incident);
	void *context;
};

struct recorder *recorder_new(const struct recorder_options *options, GError **error);
/* Stop tracing and triggering. Incidents may still come until the jobs are finished. */
void recorder_stop(struct recorder *recorder);
/* After recorder_stop() and jobs_finish(). */
void recorder_free(struct recorder *recorder);

/* The rings are emptied only if `capture` differs from last time. If it is refused, nothing has
 * changed. Not after recorder_stop(). */
void recorder_configure(struct recorder *recorder, struct config *config,
			recorder_answer_fn *answer, void *context);

/* Resume by itself after @duration_ns, unless that is TIME_MAX. */
void recorder_pause(struct recorder *recorder, int64_t duration_ns, job_fn *done, void *context);
void recorder_resume(struct recorder *recorder, job_fn *done, void *context);

/* Whom a session is about; -1 for nobody, or for no thread in particular. */
struct subject {
	int pid, tid;
};

/* Snapshot now. Unless it is refused, an incident will have a trigger with @ticket. */
void recorder_trigger(struct recorder *recorder, const char *reason, struct subject subject,
		      uint64_t ticket, bool limited, recorder_answer_fn *answer, void *context);
/* The same, when the rule in @text first fires. A mistake in it has the code EINVAL. */
void recorder_arm(struct recorder *recorder, const char *text, const char *reason, uint64_t ticket,
		  recorder_answer_fn *answer, void *context);
void recorder_disarm(struct recorder *recorder, uint64_t ticket);

/* Free @incident, and let others have its memory. */
void recorder_release(struct recorder *recorder, struct incident *incident);
/* Count @bytes that were written @age_ns ago towards the daily budget. @program may be NULL. */
void recorder_spend(struct recorder *recorder, const struct program *program, uint64_t bytes,
		    int64_t age_ns);

/* Not for the main thread, since it waits. Narrow the CPUs of a decoder that is about to run to
 * where its own trace does the least harm; with NULL, say that it has ended.
 */
void recorder_host_worker(struct recorder *recorder, struct worker_stay *stay);

/* @take gets the status of capture and triggers, to keep. */
void recorder_status(struct recorder *recorder, void (*take)(void *context, json_object *status),
		     void *context);
