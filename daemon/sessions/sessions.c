#include "daemon/sessions/sessions.h"

#include <errno.h>
#include <unistd.h>

#include "common/base/units.h"
#include "common/store/store_survey.h"
#include "daemon/images/loan.h"
#include "daemon/runtime/alarm.h"
#include "daemon/runtime/log.h"
#include "daemon/sessions/decode_job.h"
#include "daemon/sessions/save.h"
#include "daemon/sessions/upkeep.h"

/* A save that takes longer counts as held up. */
#define USUAL_SAVE_NS NS_PER_S
/* One that takes longer still is logged. */
#define SLOW_SAVE_NS (5 * NS_PER_S)
#define REMEMBERED_SESSIONS 1024
/* Real trace compresses at least this well. */
#define COMPRESSION_RATIO 3

struct sessions {
	const struct store *store;
	struct tracker *tracker;
	struct recorder *recorder;
	struct config *config;
	struct session_handlers handlers;
	struct held_files *held_files; /* the tracker's, or else our own */
	struct room *room;
	struct upkeep *upkeep;
	struct thread *writer, *decoder;
	struct alarm slow_save;
	bool decoding, stopped;

	GQueue unsaved;	      /* of struct session_task; the first is being saved */
	GQueue undecoded;     /* of struct session_task */
	GHashTable *progress; /* by id */
	GQueue finished;      /* the ids in it that will not change, oldest first */

	uint64_t saved, decoded, save_failures, decode_failures;
	char *last_error;
};

/* One session's work. */
struct session_task {
	struct sessions *sessions;
	struct config *config;
	int64_t id;
	char *rule;
	bool limited;
	struct program program; /* that the daily budget charges */
	GError *error;
	uint64_t bytes; /* that the last step wrote */
	uint64_t grown; /* that all did */
	bool is_retry;
	struct loan *loan;

	struct incident *incident;
	int64_t queued_ns;
	struct save save;
	bool reported_slow;
	unsigned triggers_assigned;
	struct stage *stage;
};

static struct session_task *task_new(struct sessions *sessions, int64_t id)
{
	struct session_task *task = g_new0(struct session_task, 1);

	task->sessions = sessions;
	task->config = config_ref(sessions->config);
	task->id = id;
	return task;
}

static void task_free(void *data)
{
	struct session_task *task = data;

	config_free(task->config);
	g_free(task->rule);
	g_clear_error(&task->error);
	loan_free(task->loan);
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

static void report_failure(struct session_task *task, const char *what)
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

/* Whoever waits for the session finds the store within its bounds again. */
static void decode(void *context)
{
	struct session_task *task = context;
	const struct sessions *sessions = task->sessions;
	g_autofree char *db = store_file(sessions->store, task->id, "db");
	AUTO_FD int lent = loan_open(task->loan);

	task->bytes = 0;
	if (decode_session(sessions->store, task->id, &task->config->worker, lent, &task->error))
		task->grown += task->bytes = file_space(db);
	close_fd(&lent);
	room_account(sessions->room, (int64_t)task->bytes);
	room_restore(sessions->room, task->grown);
}

static void decode_next(struct sessions *sessions);

static void report_decoding(struct session_task *task)
{
	struct sessions *sessions = task->sessions;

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
}

static void worker_ended(void *context)
{
	struct session_task *task = context;
	struct sessions *sessions = task->sessions;

	sessions->decoding = false;
	if (g_error_matches(task->error, BACKTRAIL_ERROR, ECANCELED)) {
		task_free(task);
		return;
	}
	if (task->limited && !task->error)
		recorder_spend(sessions->recorder, &task->program, task->bytes, 0);
	report_decoding(task);
	task_free(task);
	decode_next(sessions);
}

static void decode_next(struct sessions *sessions)
{
	struct session_task *task;

	if (sessions->decoding || sessions->stopped || !sessions->undecoded.length)
		return;
	sessions->decoding = true;
	task = g_queue_pop_head(&sessions->undecoded);
	config_free(task->config);
	task->config = config_ref(sessions->config);
	thread_run(sessions->decoder, decode, worker_ended, task);
}

static void queue_decoding(struct session_task *task, const char *warning)
{
	struct sessions *sessions = task->sessions;
	GList *before = sessions->undecoded.tail;

	while (!task->is_retry && before && ((struct session_task *)before->data)->is_retry)
		before = before->prev;
	g_queue_insert_after(&sessions->undecoded, before, task);
	set_progress(sessions, task->id, SESSION_SAVED, warning);
	decode_next(sessions);
}

void sessions_hurry(struct sessions *sessions, int64_t id)
{
	for (GList *link = sessions->undecoded.tail; link; link = link->prev)
		if (((struct session_task *)link->data)->id == id) {
			g_queue_unlink(&sessions->undecoded, link);
			g_queue_push_head_link(&sessions->undecoded, link);
			return;
		}
}

static void assign_tickets(struct session_task *task)
{
	const struct session_handlers *handlers = &task->sessions->handlers;

	while (task->triggers_assigned < incident_count(task->incident)) {
		uint64_t ticket = task->incident->triggers[task->triggers_assigned++].ticket;

		if (ticket)
			handlers->assigned(handlers->context, ticket, task->id, task->error);
	}
}

static void log_saved(const struct session_task *task)
{
	const char *reason = task->incident->triggers[0].reason;

	log_session(LOG_NOTICE, (struct log_session){ MESSAGE_SESSION_SAVED, task->id, task->rule },
		    "session %" PRId64 " is saved (%s): %s%s%s", task->id,
		    format_size(task->bytes).text, task->rule, reason ? ": " : "", reason ?: "");
}

static void save_next(struct sessions *sessions);

static void saving_ended(void *context)
{
	struct session_task *task = context;
	struct sessions *sessions = task->sessions;
	const GPtrArray *notes = task->incident->snapshot->notes;
	g_autofree char *warning = notes->len ? g_strdup(notes->pdata[0]) : NULL;

	g_queue_pop_head(&sessions->unsaved);
	save_next(sessions);
	assign_tickets(task);
	if (!task->error)
		log_saved(task);
	if (!task->error && task->limited)
		recorder_spend(sessions->recorder, &task->program, task->bytes, 0);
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

static bool write_session(struct session_task *task)
{
	return task->stage && save_incident(task->incident, task->stage, &task->save, &task->error);
}

/* If the store was emptied meanwhile, all that the session needs is still in memory. */
static bool write_session_again(struct session_task *task)
{
	if (!task->stage || access(task->stage->raw, F_OK) == 0 ||
	    access(task->stage->images, F_OK) == 0)
		return false;
	g_clear_error(&task->error);
	stage_free(task->stage);
	task->stage = stage_new_again(task->sessions->store, task->id, &task->error);
	return write_session(task);
}

static void save(void *context)
{
	struct session_task *task = context;
	bool saved = write_session(task) || write_session_again(task);

	incident_close(task->incident);
	task->grown = task->bytes = saved ? file_space(task->stage->raw) : 0;
	room_account(task->sessions->room, (int64_t)task->bytes);
	task->loan = tracker_slice_take_loan(task->incident->slice);
	g_clear_pointer(&task->incident->slice, tracker_slice_free);
	g_clear_pointer(&task->stage, stage_free);
	if (!saved)
		store_sweep(task->sessions->store);
}

static void take_id(void *context)
{
	struct session_task *task = context;
	const struct sessions *sessions = task->sessions;

	task->save.step = SAVE_MAKING_ROOM;
	room_prepare(sessions->room, task->incident->snapshot->used / COMPRESSION_RATIO);
	task->save.step = SAVE_TAKING_ID;
	task->stage = stage_new_capture(sessions->store, upkeep_highest_id(sessions->upkeep),
					&task->error);
	if (task->stage)
		upkeep_note_id(sessions->upkeep, task->stage->id);
}

static void id_taken(void *context)
{
	struct session_task *task = context;

	if (task->stage) {
		task->id = task->stage->id;
		set_progress(task->sessions, task->id, SESSION_SAVING, NULL);
		assign_tickets(task);
	}
	thread_run(task->sessions->writer, save, saving_ended, task);
}

static void save_next(struct sessions *sessions)
{
	if (!sessions->unsaved.length)
		return;
	alarm_hasten(&sessions->slow_save, USUAL_SAVE_NS);
	thread_run(sessions->writer, take_id, id_taken, sessions->unsaved.head->data);
}

void sessions_save(struct sessions *sessions, struct incident *incident)
{
	struct session_task *task = task_new(sessions, 0);

	task->incident = incident;
	task->rule = g_strdup(incident->triggers[0].rule);
	task->limited = incident->limited;
	task->program = incident->triggers[0].program;
	task->queued_ns = now_ns();
	g_queue_push_tail(&sessions->unsaved, task);
	if (sessions->unsaved.length == 1)
		save_next(sessions);
}

static int64_t save_wait_ns(const struct sessions *sessions)
{
	const GList *first = sessions->unsaved.head;

	return first ? now_ns() - ((const struct session_task *)first->data)->queued_ns : 0;
}

static char *why_held_up(const struct sessions *sessions)
{
	const int64_t wait_ns = save_wait_ns(sessions);
	const struct session_task *task;

	if (wait_ns < USUAL_SAVE_NS)
		return g_strdup(upkeep_problem(sessions->upkeep));
	task = sessions->unsaved.head->data;
	return g_strdup_printf("a session of the rule %s has waited %s, now for %s", task->rule,
			       format_duration(wait_ns).text, save_step_awaits(task->save.step));
}

/* The metrics follow a slow save by the second. */
static void report_slow_save(void *context)
{
	struct sessions *sessions = context;
	struct session_task *task = g_queue_peek_head(&sessions->unsaved);
	g_autofree char *why = why_held_up(sessions);

	if (!task)
		return;
	if (!task->reported_slow && save_wait_ns(sessions) >= SLOW_SAVE_NS) {
		log_message(LOG_WARNING, "saving is held up: %s", why);
		task->reported_slow = true;
	}
	sessions->handlers.progressed(sessions->handlers.context, task->id);
	alarm_set(&sessions->slow_save, USUAL_SAVE_NS);
}

static void spend_budget(void *context, const struct store_usage *usage)
{
	const struct sessions *sessions = context;

	for (int hour = 0; hour < BUDGET_HOURS; hour++)
		if (usage->bytes_by_age[hour])
			recorder_spend(sessions->recorder, NULL, usage->bytes_by_age[hour],
				       hour * NS_PER_HOUR);
}

/* Retries wait behind all other sessions. */
static void decode_leftovers(void *context, const GArray *ids, unsigned untried)
{
	struct sessions *sessions = context;

	for (unsigned i = 0; i < ids->len; i++) {
		const int64_t id = g_array_index(ids, int64_t, i);
		struct session_task *leftover;

		if (g_hash_table_contains(sessions->progress, GSIZE_TO_POINTER(id)))
			continue;
		leftover = task_new(sessions, id);
		leftover->is_retry = i >= untried;
		queue_decoding(leftover, NULL);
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

	*sessions = (struct sessions){
		store,	  tracker,
		recorder, config_ref(config),
		handlers, .progress = g_hash_table_new_full(NULL, NULL, NULL, progress_free)
	};
	sessions->held_files = tracker ? tracker_held_files(tracker) : held_files_new(store);
	sessions->room = held_files_room(sessions->held_files);
	sessions->writer = thread_new("store", error);
	sessions->decoder = sessions->writer ? thread_new("decode", error) : NULL;
	if (sessions->decoder)
		sessions->upkeep =
			upkeep_new(loop, store, sessions->held_files, config,
				   (struct upkeep_handlers){ spend_budget, decode_leftovers,
							     copy_again, is_copying, sessions },
				   error);
	if (!sessions->upkeep) {
		sessions_free(sessions);
		return NULL;
	}
	alarm_init(&sessions->slow_save, loop, report_slow_save, sessions);
	return sessions;
}

void sessions_configure(struct sessions *sessions, struct config *config)
{
	config_free(sessions->config);
	sessions->config = config_ref(config);
	upkeep_configure(sessions->upkeep, config);
}

void sessions_stop(struct sessions *sessions)
{
	sessions->stopped = true;
	upkeep_stop(sessions->upkeep);
	alarm_clear(&sessions->slow_save);
}

void sessions_free(struct sessions *sessions)
{
	if (!sessions)
		return;
	thread_free(sessions->writer);
	thread_free(sessions->decoder);
	upkeep_free(sessions->upkeep);
	if (!sessions->tracker)
		held_files_free(sessions->held_files);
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
	const struct store_usage *usage = upkeep_usage(sessions->upkeep);
	g_autofree char *held_up = why_held_up(sessions);

	json_set_text(store, "path", sessions->store->path);
	json_set_count(store, "sessions", usage->sessions);
	json_set_count(store, "kept", usage->kept);
	json_set_count(store, "bytes", usage->bytes);
	json_set_count(store, "max_bytes", usage->max_bytes);
	json_set_count(store, "free_bytes", usage->free_bytes);
	json_set_count(store, "keep_free_bytes", usage->keep_free_bytes);
	json_set_count(store, "undecoded", sessions->undecoded.length + sessions->decoding);
	json_set_count(store, "saved", sessions->saved);
	json_set_count(store, "decoded", sessions->decoded);
	json_set_count(store, "save_failures", sessions->save_failures);
	json_set_count(store, "decode_failures", sessions->decode_failures);
	json_set_count(store, "removed", usage->removed);
	json_set_text(store, "held_up", held_up);
	json_set_int(store, "save_wait_ns", save_wait_ns(sessions));
	json_set_text(store, "last_error", sessions->last_error);
}
