#include "daemon/sessions/save_queue.h"

#include <unistd.h>

#include "common/base/units.h"
#include "common/store/store_survey.h"
#include "daemon/runtime/alarm.h"
#include "daemon/runtime/log.h"
#include "daemon/sessions/save.h"

/* A save that takes longer counts as held up. */
#define USUAL_SAVE_NS NS_PER_S
/* One that takes longer still is logged. */
#define SLOW_SAVE_NS (5 * NS_PER_S)
/* Real trace compresses at least this well. */
#define COMPRESSION_RATIO 3

struct save_queue {
	struct save_queue_links links;
	struct thread *thread;
	struct alarm slow_save;
	GQueue waiting; /* of struct save_task; the first is being saved */
	uint64_t saved, failures;
};

struct save_task {
	struct save_queue *queue;
	struct incident *incident;
	int64_t queued_ns;
	unsigned triggers_assigned;
	bool reported_slow;

	struct save save;
	struct stage *stage;
	struct saved_session session; /* its id is 0 until one is taken */
	GError *error;
};

static void assign_tickets(struct save_task *task)
{
	const struct save_queue_links *links = &task->queue->links;

	while (task->triggers_assigned < incident_count(task->incident)) {
		uint64_t ticket = task->incident->triggers[task->triggers_assigned++].ticket;

		if (ticket)
			links->assigned(links->context, ticket, task->session.id, task->error);
	}
}

static void log_saved(const struct save_task *task)
{
	const char *reason = task->incident->triggers[0].reason;

	log_session(LOG_NOTICE,
		    (struct log_session){ MESSAGE_SESSION_SAVED, task->session.id,
					  .rule = task->session.rule },
		    "session %" PRId64 " is saved (%s): %s%s%s", task->session.id,
		    format_size(task->session.bytes).text, task->session.rule, reason ? ": " : "",
		    reason ?: "");
}

static void save_next(struct save_queue *queue);

static void saving_ended(void *context)
{
	struct save_task *task = context;
	struct save_queue *queue = task->queue;
	const GPtrArray *notes = task->incident->snapshot->notes;
	g_autofree char *warning = notes->len ? g_strdup(notes->pdata[0]) : NULL;

	g_queue_pop_head(&queue->waiting);
	save_next(queue);
	assign_tickets(task);
	if (!task->error)
		log_saved(task);
	if (!task->error && task->session.limited)
		recorder_spend(queue->links.recorder, &task->session.program, task->session.bytes,
			       0);
	recorder_release(queue->links.recorder, g_steal_pointer(&task->incident));
	if (task->error) {
		queue->failures++;
		progress_fail(queue->links.progress, task->session.id, task->session.rule,
			      SESSION_ABSENT, task->error);
		g_free(task->session.rule);
		loan_free(task->session.loan);
		g_error_free(task->error);
	} else {
		queue->saved++;
		decode_queue_add(queue->links.decoding, task->session, warning);
	}
	g_free(task);
}

static bool write_session(struct save_task *task)
{
	return task->stage && save_incident(task->incident, task->stage, &task->save, &task->error);
}

/* If the store was emptied meanwhile, all that the session needs is still in memory. */
static bool write_session_again(struct save_task *task)
{
	if (!task->stage || access(task->stage->raw, F_OK) == 0 ||
	    access(task->stage->images, F_OK) == 0)
		return false;
	g_clear_error(&task->error);
	stage_free(task->stage);
	task->stage = stage_new_again(task->queue->links.store, task->session.id, &task->error);
	return write_session(task);
}

static void save(void *context)
{
	struct save_task *task = context;
	bool saved = write_session(task) || write_session_again(task);

	incident_close(task->incident);
	task->session.bytes = saved ? file_space(task->stage->raw) : 0;
	room_account(task->queue->links.room, (int64_t)task->session.bytes);
	task->session.loan = tracker_slice_take_loan(task->incident->slice);
	g_clear_pointer(&task->incident->slice, tracker_slice_free);
	g_clear_pointer(&task->stage, stage_free);
	if (!saved)
		store_sweep(task->queue->links.store);
}

static void take_id(void *context)
{
	struct save_task *task = context;
	const struct save_queue *queue = task->queue;

	task->save.step = SAVE_MAKING_ROOM;
	room_prepare(queue->links.room,
		     snapshot_size(task->incident->snapshot) / COMPRESSION_RATIO);
	task->save.step = SAVE_TAKING_ID;
	task->stage = stage_new_capture(queue->links.store, upkeep_highest_id(queue->links.upkeep),
					&task->error);
	if (task->stage)
		upkeep_note_id(queue->links.upkeep, task->stage->id);
}

static void id_taken(void *context)
{
	struct save_task *task = context;

	if (task->stage) {
		task->session.id = task->stage->id;
		progress_set(task->queue->links.progress, task->session.id, SESSION_SAVING, NULL);
		assign_tickets(task);
	}
	thread_run(task->queue->thread, save, saving_ended, task);
}

static void save_next(struct save_queue *queue)
{
	if (!queue->waiting.length)
		return;
	alarm_hasten(&queue->slow_save, USUAL_SAVE_NS);
	thread_run(queue->thread, take_id, id_taken, queue->waiting.head->data);
}

void save_queue_add(struct save_queue *queue, struct incident *incident)
{
	struct save_task *task = g_new0(struct save_task, 1);

	task->queue = queue;
	task->incident = incident;
	task->session.rule = g_strdup(incident->triggers[0].rule);
	task->session.limited = incident->limited;
	task->session.program = incident->triggers[0].program;
	task->queued_ns = now_ns();
	g_queue_push_tail(&queue->waiting, task);
	if (queue->waiting.length == 1)
		save_next(queue);
}

static int64_t save_wait_ns(const struct save_queue *queue)
{
	const GList *first = queue->waiting.head;

	return first ? now_ns() - ((const struct save_task *)first->data)->queued_ns : 0;
}

static char *why_held_up(const struct save_queue *queue)
{
	const int64_t wait_ns = save_wait_ns(queue);
	const struct save_task *task;

	if (wait_ns < USUAL_SAVE_NS)
		return g_strdup(upkeep_problem(queue->links.upkeep));
	task = queue->waiting.head->data;
	return g_strdup_printf("a session of the rule %s has waited %s, now for %s",
			       task->session.rule, format_duration(wait_ns).text,
			       save_step_awaits(task->save.step));
}

/* The metrics follow a slow save by the second. */
static void report_slow_save(void *context)
{
	struct save_queue *queue = context;
	struct save_task *task = g_queue_peek_head(&queue->waiting);
	g_autofree char *why = why_held_up(queue);

	if (!task)
		return;
	if (!task->reported_slow && save_wait_ns(queue) >= SLOW_SAVE_NS) {
		log_message(LOG_WARNING, "saving is held up: %s", why);
		task->reported_slow = true;
	}
	queue->links.progress->changed(queue->links.progress->context, task->session.id);
	alarm_set(&queue->slow_save, USUAL_SAVE_NS);
}

struct save_queue *save_queue_new(sd_event *loop, struct save_queue_links links, GError **error)
{
	struct thread *thread = thread_new("store", error);
	struct save_queue *queue;

	if (!thread)
		return NULL;
	queue = g_new(struct save_queue, 1);
	*queue = (struct save_queue){ links, .thread = thread };
	alarm_init(&queue->slow_save, loop, report_slow_save, queue);
	return queue;
}

void save_queue_stop(struct save_queue *queue)
{
	alarm_clear(&queue->slow_save);
}

void save_queue_free(struct save_queue *queue)
{
	if (!queue)
		return;
	thread_free(queue->thread);
	g_free(queue);
}

void save_queue_status(const struct save_queue *queue, json_object *store)
{
	g_autofree char *held_up = why_held_up(queue);

	json_set_count(store, "saved", queue->saved);
	json_set_count(store, "save_failures", queue->failures);
	json_set_text(store, "held_up", held_up);
	json_set_int(store, "save_wait_ns", save_wait_ns(queue));
}
