/* The sessions that wait to be decoded, and the thread that waits for the worker. Call from the
 * main thread.
 */
#pragma once

#include "common/base/json.h"
#include "daemon/images/loan.h"
#include "daemon/images/room.h"
#include "daemon/sessions/progress.h"
#include "daemon/trigger/recorder.h"

struct decode_queue;

/* What decoding needs to know of a session. The queue takes over `rule` and `loan`. */
struct saved_session {
	int64_t id;
	char *rule;
	bool limited;
	struct program program; /* that the daily budget charges, if it is limited */
	uint64_t bytes;		/* that saving it wrote */
	struct loan *loan;
	bool is_retry; /* it waits behind all others */
};

struct decode_queue *decode_queue_new(const struct store *store, struct room *room,
				      struct recorder *recorder, struct progress_table *progress,
				      struct config *config, GError **error);
/* Start no more workers. */
void decode_queue_stop(struct decode_queue *queue);
void decode_queue_free(struct decode_queue *queue);
void decode_queue_configure(struct decode_queue *queue, struct config *config);

/* @warning, which may be NULL, is for whoever waits for the session. */
void decode_queue_add(struct decode_queue *queue, struct saved_session session,
		      const char *warning);
/* Decode @id before others that are waiting. */
void decode_queue_hurry(struct decode_queue *queue, int64_t id);

void decode_queue_status(const struct decode_queue *queue, json_object *store);
