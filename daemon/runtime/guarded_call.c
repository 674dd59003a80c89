#include "daemon/runtime/guarded_call.h"

#define MAX_LEFT_BEHIND 1024

struct running_call {
	struct guarded_call call;
	char *subject;
	struct pulse pulse;
	GCond ended;
	bool begun, done, left_behind;
};

static GMutex lock;
static GQueue left_behind; /* their subjects */

static void run_free(struct running_call *run)
{
	g_cond_clear(&run->ended);
	g_free(run->subject);
	g_free(run);
}

static void perform(void *data, void *context UNUSED)
{
	struct running_call *run = data;
	bool is_ours;

	g_mutex_lock(&lock);
	run->pulse = pulse_start(WAIT_FOREIGN, run->call.deadline_us);
	run->begun = true;
	g_mutex_unlock(&lock);

	run->call.run(run->call.context);

	g_mutex_lock(&lock);
	run->done = true;
	is_ours = run->left_behind;
	if (is_ours)
		g_queue_remove(&left_behind, run->subject);
	g_cond_signal(&run->ended);
	g_mutex_unlock(&lock);
	if (is_ours) {
		run->call.drop(run->call.context);
		run_free(run);
	}
}

static void dismiss(void *runner)
{
	g_thread_pool_free(runner, false, false);
}

static bool is_late(const struct guarded_call *call)
{
	return call->deadline_us && g_get_monotonic_time() >= call->deadline_us;
}

static bool is_hopeless(const struct guarded_call *call)
{
	HOLD(&lock);

	return is_late(call) || left_behind.length >= MAX_LEFT_BEHIND ||
	       g_queue_find_custom(&left_behind, call->subject, (GCompareFunc)g_strcmp0);
}

/* If this fails, @run has become its thread's. */
static bool await(struct running_call *run)
{
	HOLD(&lock);

	while (!run->done && !(run->begun ? pulse_has_stopped(&run->pulse) : is_late(&run->call)))
		g_cond_wait_until(&run->ended, &lock, g_get_monotonic_time() + PULSE_INTERVAL_US);
	run->left_behind = !run->done;
	if (run->left_behind)
		g_queue_push_tail(&left_behind, run->subject);
	return run->done;
}

/* Each calling thread keeps one runner, until that gets stuck. */
bool guarded_call_run(struct guarded_call call)
{
	static GPrivate runner = G_PRIVATE_INIT(dismiss);
	struct running_call *run;

	if (is_hopeless(&call)) {
		call.drop(call.context);
		return false;
	}
	if (!g_private_get(&runner))
		g_private_set(&runner, threads_start(perform, NULL, 1));
	run = g_new(struct running_call, 1);
	*run = (struct running_call){ call, .subject = g_strdup(call.subject) };
	g_cond_init(&run->ended);
	g_thread_pool_push(g_private_get(&runner), run, NULL);
	if (!await(run)) {
		g_private_replace(&runner, NULL);
		return false;
	}
	run_free(run);
	return true;
}
