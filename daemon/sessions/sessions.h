/* An incident's way through the store: saving, decoding, and in the end retention.
 *
 * One thread saves, one waits for the worker and one clears up, so the main thread, from which all
 * this is called, never waits for a disk. Sessions are saved in the order of sessions_save().
 */
#pragma once

#include "daemon/sessions/progress.h"
#include "daemon/trigger/recorder.h"

struct sessions;

struct session_handlers {
	/* The trigger with @ticket is in session @id or, if that is 0, failed with @error. */
	void (*assigned)(void *context, uint64_t ticket, int64_t id, const GError *error);
	void (*progressed)(void *context, int64_t id);
	void *context;
};

/* Removes what a dead daemon left, and decodes what it had only saved. @tracker may be NULL. */
struct sessions *sessions_new(sd_event *loop, const struct store *store, struct tracker *tracker,
			      struct recorder *recorder, struct config *config,
			      struct session_handlers handlers, GError **error);
/* Start no more decoding or upkeep. Incidents are still saved. */
void sessions_stop(struct sessions *sessions);
/* After sessions_stop() and jobs_finish(). */
void sessions_free(struct sessions *sessions);

void sessions_configure(struct sessions *sessions, struct config *config);
void sessions_save(struct sessions *sessions, struct incident *incident);

/* Of the sessions that this daemon has worked on lately. It lasts until the next event. */
struct session_progress sessions_progress(const struct sessions *sessions, int64_t id);
/* Decode @id before others that are waiting. */
void sessions_hurry(struct sessions *sessions, int64_t id);

/* Add "store" to @status. */
void sessions_status(const struct sessions *sessions, json_object *status);
