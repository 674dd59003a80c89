#include "daemon/sessions/sessions.h"

#include "daemon/sessions/save_queue.h"

struct sessions {
	const struct store *store;
	struct tracker *tracker;
	struct recorder *recorder;
	struct held_files *held_files; /* the tracker's, or else our own */
	struct progress_table progress;
	struct save_queue *saving;
	struct decode_queue *decoding;
	struct upkeep *upkeep;
};

static void spend_budget(void *context, const struct store_usage *usage)
{
	const struct sessions *sessions = context;

	for (int hour = 0; hour < BUDGET_HOURS; hour++)
		if (usage->bytes_by_age[hour])
			recorder_spend(sessions->recorder, NULL, usage->bytes_by_age[hour],
				       hour * NS_PER_HOUR);
}

static void decode_leftovers(void *context, const GArray *ids, unsigned untried)
{
	struct sessions *sessions = context;

	for (unsigned i = 0; i < ids->len; i++) {
		const int64_t id = g_array_index(ids, int64_t, i);

		if (!progress_get(&sessions->progress, id))
			decode_queue_add(sessions->decoding,
					 (struct saved_session){ id, .is_retry = i >= untried },
					 NULL);
	}
}

static void copy_again(void *context)
{
	const struct sessions *sessions = context;

	tracker_retry_copies(sessions->tracker);
}

static bool is_copying(void *context)
{
	const struct sessions *sessions = context;

	return sessions->tracker && tracker_is_copying(sessions->tracker);
}

struct sessions *sessions_new(sd_event *loop, const struct store *store, struct tracker *tracker,
			      struct recorder *recorder, struct config *config,
			      struct session_handlers handlers, GError **error)
{
	struct sessions *sessions = g_new(struct sessions, 1);
	const struct upkeep_handlers upkeep_handlers = { spend_budget, decode_leftovers, copy_again,
							 is_copying, sessions };
	struct save_queue_links links = {
		.store = store,
		.recorder = recorder,
		.progress = &sessions->progress,
		.assigned = handlers.assigned,
		.context = handlers.context,
	};

	*sessions = (struct sessions){ store, tracker, recorder,
				       .held_files = tracker ? tracker_held_files(tracker)
							     : held_files_new(store) };
	progress_init(&sessions->progress, handlers.progressed, handlers.context);
	links.room = held_files_room(sessions->held_files);
	links.decoding = sessions->decoding =
		decode_queue_new(store, links.room, recorder, &sessions->progress, config, error);
	if (sessions->decoding)
		links.upkeep = sessions->upkeep = upkeep_new(loop, store, sessions->held_files,
							     config, upkeep_handlers, error);
	if (sessions->upkeep)
		sessions->saving = save_queue_new(loop, links, error);
	if (sessions->saving)
		return sessions;
	if (sessions->upkeep) {
		decode_queue_stop(sessions->decoding);
		upkeep_stop(sessions->upkeep);
		jobs_finish();
	}
	sessions_free(sessions);
	return NULL;
}

void sessions_configure(struct sessions *sessions, struct config *config)
{
	decode_queue_configure(sessions->decoding, config);
	upkeep_configure(sessions->upkeep, config);
}

void sessions_save(struct sessions *sessions, struct incident *incident)
{
	save_queue_add(sessions->saving, incident);
}

struct session_progress sessions_progress(const struct sessions *sessions, int64_t id)
{
	const struct session_progress *progress = progress_get(&sessions->progress, id);

	return progress ? *progress : (struct session_progress){ SESSION_ABSENT, NULL };
}

void sessions_hurry(struct sessions *sessions, int64_t id)
{
	decode_queue_hurry(sessions->decoding, id);
}

void sessions_stop(struct sessions *sessions)
{
	decode_queue_stop(sessions->decoding);
	upkeep_stop(sessions->upkeep);
	save_queue_stop(sessions->saving);
}

void sessions_free(struct sessions *sessions)
{
	if (!sessions)
		return;
	save_queue_free(sessions->saving);
	decode_queue_free(sessions->decoding);
	upkeep_free(sessions->upkeep);
	if (!sessions->tracker)
		held_files_free(sessions->held_files);
	progress_clear(&sessions->progress);
	g_free(sessions);
}

void sessions_status(const struct sessions *sessions, json_object *status)
{
	json_object *store = json_set_object(status, "store");
	const struct store_usage *usage = upkeep_usage(sessions->upkeep);

	json_set_text(store, "path", sessions->store->path);
	json_set_count(store, "sessions", usage->sessions);
	json_set_count(store, "kept", usage->kept);
	json_set_count(store, "bytes", usage->bytes);
	json_set_count(store, "max_bytes", usage->max_bytes);
	json_set_count(store, "free_bytes", usage->free_bytes);
	json_set_count(store, "keep_free_bytes", usage->keep_free_bytes);
	json_set_count(store, "removed", usage->removed);
	save_queue_status(sessions->saving, store);
	decode_queue_status(sessions->decoding, store);
	json_set_text(store, "last_error", sessions->progress.last_error);
}
