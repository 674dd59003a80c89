#include "daemon/sessions.h"

#include <errno.h>
#include <sys/inotify.h>

#include "common/units.h"
#include "daemon/alarm.h"
#include "daemon/decode_job.h"
#include "daemon/log.h"
#include "daemon/retention.h"
#include "daemon/save.h"

#define UPKEEP_INTERVAL_NS (60 * NS_PER_S)
#define UPKEEP_DELAY_NS (500 * NS_PER_MS)
#define REMEMBERED_SESSIONS 1024
/* Real trace compresses at least this well. */
#define COMPRESSION_RATIO 3

struct sessions {
	const struct store *store;
	struct tracker *tracker;
	struct recorder *recorder;
	struct config *config;
	struct session_handlers handlers;
	struct thread *writer, *decoder;
	struct alarm upkeep;
	sd_event_source *changes;
	bool decoding, in_upkeep, stopped;

	GQueue undecoded;     /* of struct task */
	GHashTable *progress; /* by id */
	GQueue finished;      /* the ids in it that will not change, oldest first */

	struct store_usage usage;
	uint64_t saved, decoded, save_failures, decode_failures, removed;
	char *last_error;
};

/* One session's work, or with no id a pass of retention. */
struct task {
	struct sessions *sessions;
	struct config *config;
	int64_t id;
	char *rule;
	bool limited;
	GError *error;
	uint64_t bytes; /* that the last step wrote */
	uint64_t grown; /* that all did */
	bool is_retry;
	struct store_usage usage;
	bool has_usage;

	struct incident *incident;
	unsigned triggers_assigned;
	struct stage *stage;
	GArray *leftovers;
	unsigned untried; /* how many of them, the first, never failed */
};

static struct task *task_new(struct sessions *sessions, int64_t id)
{
	struct task *task = g_new0(struct task, 1);

	task->sessions = sessions;
	task->config = config_ref(sessions->config);
	task->id = id;
	return task;
}

static void task_free(void *data)
{
	struct task *task = data;

	config_free(task->config);
	g_free(task->rule);
	g_clear_error(&task->error);
	g_clear_pointer(&task->leftovers, g_array_unref);
	g_free(task);
}

static void progress_free(void *progress)
{
	g_free(((struct session_progress *)progress)->message);
	g_free(progress);
}

static void set_progress(struct sessions *sessions, int64_t id, enum session_state state,
			 const char *message)
{
	const struct session_progress progress = { state, g_strdup(message) };

	g_hash_table_insert(sessions->progress, GSIZE_TO_POINTER(id),
			    g_memdup2(&progress, sizeof(progress)));
	if (state != SESSION_SAVING && state != SESSION_SAVED)
		g_queue_push_tail(&sessions->finished, GSIZE_TO_POINTER(id));
	if (sessions->finished.length > REMEMBERED_SESSIONS)
		g_hash_table_remove(sessions->progress, g_queue_pop_head(&sessions->finished));
	sessions->handlers.progressed(sessions->handlers.context, id);
}

struct session_progress sessions_progress(const struct sessions *sessions, int64_t id)
{
	const struct session_progress *progress =
		g_hash_table_lookup(sessions->progress, GSIZE_TO_POINTER(id));

	return progress ? *progress : (struct session_progress){ SESSION_ABSENT, NULL };
}

static bool image_is_needed(void *tracker, const char *name)
{
	return tracker && tracker_needs_image(tracker, name);
}

static void enforce(struct task *task, uint64_t reserve, uint64_t grown)
{
	const struct retention_request request = { task->config->store, reserve, grown,
						   image_is_needed, task->sessions->tracker };
	g_autoptr(GError) error = NULL;

	task->has_usage = retention_enforce(task->sessions->store, &request, &task->usage, &error);
	if (error)
		log_message(LOG_WARNING, "%s", error->message);
}

static void take_usage(struct task *task)
{
	struct sessions *sessions = task->sessions;

	if (!task->has_usage)
		return;
	task->has_usage = false;
	sessions->usage = task->usage;
	sessions->removed += task->usage.removed;
	alarm_hasten(&sessions->upkeep, MIN(task->usage.next_due_ns, UPKEEP_INTERVAL_NS));
}

static void report_failure(struct task *task, const char *what)
{
	struct sessions *sessions = task->sessions;

	g_free(sessions->last_error);
	sessions->last_error = task->id ? g_strdup_printf("session %" PRId64 " could not be %s: %s",
							  task->id, what, task->error->message)
					: g_strdup_printf("a session could not be %s: %s", what,
							  task->error->message);
	log_session(LOG_ERR, (struct log_session){ MESSAGE_SESSION_FAILED, task->id, task->rule },
		    "%s", sessions->last_error);
}

static void decode(void *context)
{
	struct task *task = context;
	g_autofree char *db = store_file(task->sessions->store, task->id, "db");

	if (decode_session(task->sessions->store, task->id, &task->config->worker, &task->error))
		task->grown += task->bytes = file_space(db);
}

static void enforce_after_growth(void *context)
{
	struct task *task = context;

	enforce(task, 0, task->grown);
}

static void decode_next(struct sessions *sessions);

static void decoding_ended(void *context)
{
	struct task *task = context;
	struct sessions *sessions = task->sessions;

	take_usage(task);
	if (task->error) {
		sessions->decode_failures++;
		report_failure(task, "decoded");
		set_progress(sessions, task->id, SESSION_FAILED, sessions->last_error);
	} else {
		sessions->decoded++;
		log_session(LOG_INFO,
			    (struct log_session){ MESSAGE_SESSION_DECODED, task->id, task->rule },
			    "session %" PRId64 " is decoded: backtrail show %" PRId64, task->id,
			    task->id);
		set_progress(sessions, task->id, SESSION_DECODED, NULL);
	}
	task_free(task);
}

static void worker_ended(void *context)
{
	struct task *task = context;
	struct sessions *sessions = task->sessions;

	sessions->decoding = false;
	if (g_error_matches(task->error, BACKTRAIL_ERROR, ECANCELED)) {
		task_free(task);
		return;
	}
	if (task->limited && !task->error)
		recorder_spend(sessions->recorder, task->bytes, 0);
	thread_run(sessions->writer, enforce_after_growth, decoding_ended, task);
	decode_next(sessions);
}

static void decode_next(struct sessions *sessions)
{
	struct task *task;

	if (sessions->decoding || sessions->stopped || !sessions->undecoded.length)
		return;
	sessions->decoding = true;
	task = g_queue_pop_head(&sessions->undecoded);
	config_free(task->config);
	task->config = config_ref(sessions->config);
	thread_run(sessions->decoder, decode, worker_ended, task);
}

static void queue_decoding(struct task *task, const char *warning)
{
	struct sessions *sessions = task->sessions;
	GList *before = sessions->undecoded.tail;

	while (!task->is_retry && before && ((struct task *)before->data)->is_retry)
		before = before->prev;
	g_queue_insert_after(&sessions->undecoded, before, task);
	set_progress(sessions, task->id, SESSION_SAVED, warning);
	decode_next(sessions);
}

void sessions_hurry(struct sessions *sessions, int64_t id)
{
	for (GList *link = sessions->undecoded.tail; link; link = link->prev)
		if (((struct task *)link->data)->id == id) {
			g_queue_unlink(&sessions->undecoded, link);
			g_queue_push_head_link(&sessions->undecoded, link);
			return;
		}
}

static void assign_tickets(struct task *task)
{
	const struct session_handlers *handlers = &task->sessions->handlers;

	while (task->triggers_assigned < incident_count(task->incident)) {
		uint64_t ticket = task->incident->triggers[task->triggers_assigned++].ticket;

		if (ticket)
			handlers->assigned(handlers->context, ticket, task->id, task->error);
	}
}

static void log_saved(const struct task *task)
{
	const char *reason = task->incident->triggers[0].reason;

	log_session(LOG_NOTICE, (struct log_session){ MESSAGE_SESSION_SAVED, task->id, task->rule },
		    "session %" PRId64 " is saved (%s): %s%s%s", task->id,
		    format_size(task->bytes).text, task->rule, reason ? ": " : "", reason ?: "");
}

static void saving_ended(void *context)
{
	struct task *task = context;
	struct sessions *sessions = task->sessions;
	const GPtrArray *notes = task->incident->snapshot->notes;
	g_autofree char *warning = notes->len ? g_strdup(notes->pdata[0]) : NULL;

	assign_tickets(task);
	if (!task->error)
		log_saved(task);
	if (!task->error && task->limited)
		recorder_spend(sessions->recorder, task->bytes, 0);
	recorder_release(sessions->recorder, g_steal_pointer(&task->incident));
	if (!task->error) {
		sessions->saved++;
		queue_decoding(task, warning);
		return;
	}
	sessions->save_failures++;
	report_failure(task, "saved");
	set_progress(sessions, task->id, SESSION_ABSENT, sessions->last_error);
	task_free(task);
}

static void save(void *context)
{
	struct task *task = context;
	bool saved = task->stage && save_incident(task->incident, task->stage, &task->error);

	incident_close(task->incident);
	task->grown = task->bytes = saved ? file_space(task->stage->raw) : 0;
	g_clear_pointer(&task->incident->slice, tracker_slice_free);
	g_clear_pointer(&task->stage, stage_free);
	if (!saved)
		store_sweep(task->sessions->store);
}

static void take_id(void *context)
{
	struct task *task = context;

	enforce(task, task->incident->snapshot->used / COMPRESSION_RATIO, 0);
	task->stage = stage_new_session(task->sessions->store, &task->error);
	task->id = task->stage ? task->stage->id : 0;
}

static void id_taken(void *context)
{
	struct task *task = context;

	take_usage(task);
	if (task->id) {
		set_progress(task->sessions, task->id, SESSION_SAVING, NULL);
		assign_tickets(task);
	}
	thread_run(task->sessions->writer, save, saving_ended, task);
}

void sessions_save(struct sessions *sessions, struct incident *incident)
{
	struct task *task = task_new(sessions, 0);

	task->incident = incident;
	task->rule = g_strdup(incident->triggers[0].rule);
	task->limited = incident->limited;
	thread_run(sessions->writer, take_id, id_taken, task);
}

static void keep_up(void *context)
{
	struct task *task = context;

	store_sweep(task->sessions->store);
	enforce(task, 0, 0);
}

static void upkeep_ended(void *context)
{
	struct task *task = context;

	task->sessions->in_upkeep = false;
	alarm_hasten(&task->sessions->upkeep, UPKEEP_INTERVAL_NS);
	take_usage(task);
	task_free(task);
}

static void start_upkeep(void *context)
{
	struct sessions *sessions = context;

	if (sessions->in_upkeep)
		alarm_hasten(&sessions->upkeep, UPKEEP_DELAY_NS);
	else
		thread_run(sessions->writer, keep_up, upkeep_ended, task_new(sessions, 0));
	sessions->in_upkeep = true;
}

/* Clients import, keep and delete without telling us. */
static int store_changed(UNUSED sd_event_source *source, UNUSED const struct inotify_event *event,
			 void *sessions)
{
	alarm_hasten(&((struct sessions *)sessions)->upkeep, UPKEEP_DELAY_NS);
	return 0;
}

static void add_leftovers(struct task *task, const GArray *ids, enum session_state state)
{
	for (unsigned i = ids ? ids->len : 0; i-- > 0;)
		if (store_state(task->sessions->store, g_array_index(ids, int64_t, i)) == state)
			g_array_append_val(task->leftovers, g_array_index(ids, int64_t, i));
}

/* Decoding may have failed for a cause that is gone, such as a full disk or a killed worker. Such
 * retries wait behind all other sessions.
 */
static void recover(void *context)
{
	struct task *task = context;
	g_autoptr(GArray) ids = NULL;

	keep_up(task);
	ids = store_list(task->sessions->store, NULL);
	task->leftovers = g_array_new(false, false, sizeof(int64_t));
	add_leftovers(task, ids, SESSION_SAVED);
	task->untried = task->leftovers->len;
	add_leftovers(task, ids, SESSION_FAILED);
}

static void recovered(void *context)
{
	struct task *task = context;
	struct sessions *sessions = task->sessions;

	for (int hour = 0; hour < BUDGET_HOURS; hour++)
		if (task->usage.bytes_by_age[hour])
			recorder_spend(sessions->recorder, task->usage.bytes_by_age[hour],
				       hour * NS_PER_HOUR);
	for (unsigned i = 0; i < task->leftovers->len; i++) {
		struct task *leftover =
			task_new(sessions, g_array_index(task->leftovers, int64_t, i));

		leftover->is_retry = i >= task->untried;
		queue_decoding(leftover, NULL);
	}
	upkeep_ended(task);
}

struct sessions *sessions_new(sd_event *loop, const struct store *store, struct tracker *tracker,
			      struct recorder *recorder, struct config *config,
			      struct session_handlers handlers, GError **error)
{
	struct sessions *sessions = g_new(struct sessions, 1);

	*sessions = (struct sessions){
		store,	  tracker,
		recorder, config_ref(config),
		handlers, .progress = g_hash_table_new_full(NULL, NULL, NULL, progress_free)
	};
	sessions->writer = thread_new("store", error);
	sessions->decoder = sessions->writer ? thread_new("decode", error) : NULL;
	if (!sessions->decoder) {
		sessions_free(sessions);
		return NULL;
	}
	alarm_init(&sessions->upkeep, loop, start_upkeep, sessions);
	sd_event_add_inotify(loop, &sessions->changes, store->path,
			     IN_CREATE | IN_DELETE | IN_MOVED_TO, store_changed, sessions);
	sessions->in_upkeep = true;
	thread_run(sessions->writer, recover, recovered, task_new(sessions, 0));
	return sessions;
}

void sessions_configure(struct sessions *sessions, struct config *config)
{
	config_free(sessions->config);
	sessions->config = config_ref(config);
	start_upkeep(sessions);
}

void sessions_stop(struct sessions *sessions)
{
	sessions->stopped = true;
	sessions->changes = sd_event_source_disable_unref(sessions->changes);
	alarm_clear(&sessions->upkeep);
}

void sessions_free(struct sessions *sessions)
{
	if (!sessions)
		return;
	thread_free(sessions->writer);
	thread_free(sessions->decoder);
	g_queue_clear_full(&sessions->undecoded, task_free);
	g_queue_clear(&sessions->finished);
	g_hash_table_unref(sessions->progress);
	config_free(sessions->config);
	g_free(sessions->last_error);
	g_free(sessions);
}

void sessions_status(const struct sessions *sessions, json_object *status)
{
	json_object *store = json_set_object(status, "store");

	json_set_text(store, "path", sessions->store->path);
	json_set_count(store, "sessions", sessions->usage.sessions);
	json_set_count(store, "kept", sessions->usage.kept);
	json_set_count(store, "bytes", sessions->usage.bytes);
	json_set_count(store, "max_bytes", sessions->usage.max_bytes);
	json_set_count(store, "free_bytes", sessions->usage.free_bytes);
	json_set_count(store, "keep_free_bytes", sessions->usage.keep_free_bytes);
	json_set_count(store, "undecoded", sessions->undecoded.length + sessions->decoding);
	json_set_count(store, "saved", sessions->saved);
	json_set_count(store, "decoded", sessions->decoded);
	json_set_count(store, "save_failures", sessions->save_failures);
	json_set_count(store, "decode_failures", sessions->decode_failures);
	json_set_count(store, "removed", sessions->removed);
	json_set_text(store, "last_error", sessions->last_error);
}
