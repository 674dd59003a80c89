#include "daemon/sessions/decode_queue.h"

#include <errno.h>

#include "common/store/store_survey.h"
#include "daemon/runtime/log.h"
#include "daemon/sessions/decode_job.h"

struct decode_queue {
	const struct store *store;
	struct room *room;
	struct recorder *recorder;
	struct progress_table *progress;
	struct config *config;
	struct thread *thread;
	GQueue waiting; /* of struct decode_task */
	bool busy, stopped;
	uint64_t decoded, failures;
};

struct decode_task {
	struct decode_queue *queue;
	struct saved_session session;
	struct config *config; /* as it was when the worker started */
	uint64_t bytes;	       /* of ID.db */
	GStrv facts;
	GError *error;
};

static void task_free(void *data)
{
	struct decode_task *task = data;

	g_clear_pointer(&task->config, config_free);
	g_free(task->session.rule);
	loan_free(task->session.loan);
	g_strfreev(task->facts);
	g_clear_error(&task->error);
	g_free(task);
}

static bool decode_out_of_the_way(struct decode_task *task, int lent)
{
	const struct decode_queue *queue = task->queue;
	struct worker_stay stay = { 0 };
	bool decoded;

	sched_getaffinity(0, sizeof(stay.cpus), &stay.cpus);
	recorder_host_worker(queue->recorder, &stay);
	decoded = decode_session(queue->store, task->session.id, task->config, lent, &stay.cpus,
				 &task->facts, &task->error);
	recorder_host_worker(queue->recorder, NULL);
	return decoded;
}

/* Whoever waits for the session finds the store within its bounds again. */
static void decode(void *context)
{
	struct decode_task *task = context;
	const struct decode_queue *queue = task->queue;
	g_autofree char *db = store_file(queue->store, task->session.id, "db");
	AUTO_FD int lent = loan_open(task->session.loan);

	if (decode_out_of_the_way(task, lent))
		task->bytes = file_space(db);
	close_fd(&lent);
	room_account(queue->room, (int64_t)task->bytes);
	room_restore(queue->room, task->session.bytes + task->bytes);
}

static void report(struct decode_queue *queue, const struct decode_task *task)
{
	const struct saved_session *session = &task->session;

	if (task->error) {
		queue->failures++;
		progress_fail(queue->progress, session->id, session->rule, SESSION_FAILED,
			      task->error);
		return;
	}
	if (session->limited)
		recorder_spend(queue->recorder, &session->program, task->bytes, 0);
	queue->decoded++;
	log_session(LOG_INFO,
		    (struct log_session){ MESSAGE_SESSION_DECODED, session->id, session->rule,
					  task->facts },
		    "session %" PRId64 " is decoded: backtrail show %" PRId64, session->id,
		    session->id);
	progress_set(queue->progress, session->id, SESSION_DECODED, NULL);
}

static void decode_next(struct decode_queue *queue);

static void worker_ended(void *context)
{
	struct decode_task *task = context;
	struct decode_queue *queue = task->queue;

	queue->busy = false;
	if (!g_error_matches(task->error, BACKTRAIL_ERROR, ECANCELED)) {
		report(queue, task);
		decode_next(queue);
	}
	task_free(task);
}

static void decode_next(struct decode_queue *queue)
{
	struct decode_task *task;

	if (queue->busy || queue->stopped || !queue->waiting.length)
		return;
	queue->busy = true;
	task = g_queue_pop_head(&queue->waiting);
	task->config = config_ref(queue->config);
	thread_run(queue->thread, decode, worker_ended, task);
}

void decode_queue_add(struct decode_queue *queue, struct saved_session session, const char *warning)
{
	const struct decode_task task = { queue, .session = session };
	GList *before = queue->waiting.tail;

	while (!session.is_retry && before &&
	       ((struct decode_task *)before->data)->session.is_retry)
		before = before->prev;
	g_queue_insert_after(&queue->waiting, before, g_memdup2(&task, sizeof(task)));
	progress_set(queue->progress, session.id, SESSION_SAVED, warning);
	decode_next(queue);
}

void decode_queue_hurry(struct decode_queue *queue, int64_t id)
{
	for (GList *link = queue->waiting.tail; link; link = link->prev)
		if (((struct decode_task *)link->data)->session.id == id) {
			g_queue_unlink(&queue->waiting, link);
			g_queue_push_head_link(&queue->waiting, link);
			return;
		}
}

struct decode_queue *decode_queue_new(const struct store *store, struct room *room,
				      struct recorder *recorder, struct progress_table *progress,
				      struct config *config, GError **error)
{
	struct thread *thread = thread_new("decode", error);
	struct decode_queue *queue;

	if (!thread)
		return NULL;
	queue = g_new(struct decode_queue, 1);
	*queue = (struct decode_queue){
		store, room, recorder, progress, config_ref(config), .thread = thread
	};
	return queue;
}

void decode_queue_configure(struct decode_queue *queue, struct config *config)
{
	config_free(queue->config);
	queue->config = config_ref(config);
}

void decode_queue_stop(struct decode_queue *queue)
{
	queue->stopped = true;
}

void decode_queue_free(struct decode_queue *queue)
{
	if (!queue)
		return;
	thread_free(queue->thread);
	g_queue_clear_full(&queue->waiting, task_free);
	config_free(queue->config);
	g_free(queue);
}

void decode_queue_status(const struct decode_queue *queue, json_object *store)
{
	json_set_count(store, "undecoded", queue->waiting.length + queue->busy);
	json_set_count(store, "decoded", queue->decoded);
	json_set_count(store, "decode_failures", queue->failures);
}
