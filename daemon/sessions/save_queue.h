/* The incidents that wait to be saved, in order, and the thread that writes them. Call from the
 * main thread.
 */
#pragma once

#include "daemon/sessions/decode_queue.h"
#include "daemon/sessions/upkeep.h"

struct save_queue;

/* All of these outlive the queue. */
struct save_queue_links {
	const struct store *store;
	struct room *room;
	struct recorder *recorder;
	struct upkeep *upkeep;
	struct progress_table *progress;
	struct decode_queue *decoding; /* where saved sessions go */
	/* The trigger with @ticket is in session @id or, if that is 0, failed with @error. */
	void (*assigned)(void *context, uint64_t ticket, int64_t id, const GError *error);
	void *context;
};

struct save_queue *save_queue_new(sd_event *loop, struct save_queue_links links, GError **error);
/* Incidents are still saved, but slow saves are no longer reported. */
void save_queue_stop(struct save_queue *queue);
void save_queue_free(struct save_queue *queue);

void save_queue_add(struct save_queue *queue, struct incident *incident);

void save_queue_status(const struct save_queue *queue, json_object *store);
