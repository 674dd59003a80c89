#include "common/session/thread_rank.h"

#include "common/perf/stack_format.h"

enum thread_class {
	THREAD_TRIGGERING,
	THREAD_SIBLING,
	THREAD_PROGRAM,
	THREAD_KERNEL,
	THREAD_IDLE,
	THREAD_OURS
};

struct ranking {
	const struct session_thread *triggering;
	int pid;	       /* of the trigger, or -1 */
	GHashTable *processes; /* pid -> enum thread_class, for those that have an address space */
};

static bool is_our_name(const char *comm)
{
	static const char *const names[] = { "backtrail", "backtraild", "backtrail-worke", NULL };

	return comm && g_strv_contains(names, comm);
}

const struct session_thread *triggering_thread(struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;
	const struct session_thread *thread = NULL;

	if (trigger->tid > 0)
		thread = session_thread_by_tid(session, trigger->tid, trigger->event_ns);
	return thread && !is_our_name(thread->comm) ? thread : NULL;
}

bool session_has_subject(struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;

	if (trigger->tid > 0 && session_thread_by_tid(session, trigger->tid, trigger->event_ns))
		return triggering_thread(session);
	return trigger->tid > 0 ? !is_our_name(trigger->process) : trigger->pid > 0;
}

bool thread_is_subject(struct session *session, const struct session_thread *thread)
{
	if (session->trigger.tid > 0)
		return thread->tid == session->trigger.tid && thread == triggering_thread(session);
	return thread->pid > 0 && thread->pid == session->trigger.pid;
}

char *subject_describe(const struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;

	if (trigger->tid >= FIRST_GOROUTINE_TID)
		return g_strdup_printf("the triggering goroutine (of pid %d)", trigger->pid);
	if (trigger->tid > 0)
		return g_strdup_printf("the triggering thread (tid %d%s%s)", trigger->tid,
				       trigger->process ? " of " : "", trigger->process ?: "");
	return g_strdup_printf("the trigger's process (%s%spid %d)", trigger->process ?: "",
			       trigger->process ? ", " : "", trigger->pid);
}

static GHashTable *classify_processes(struct session *session)
{
	GHashTable *processes = g_hash_table_new(NULL, NULL);
	g_autoptr(sqlite3_stmt) query =
		session_query(session,
			      "SELECT pid, path GLOB '*/backtrail' OR path GLOB '*/backtraild' OR"
			      " path GLOB '*/backtrail-worker' FROM mappings WHERE pid > 0",
			      "");

	while (session_next(session, query)) {
		void *pid = GINT_TO_POINTER(sql_int(query, 0, 0));

		if (sql_int(query, 1, 0))
			g_hash_table_insert(processes, pid, GINT_TO_POINTER(THREAD_OURS));
		else if (!g_hash_table_contains(processes, pid))
			g_hash_table_insert(processes, pid, GINT_TO_POINTER(THREAD_PROGRAM));
	}
	return processes;
}

static int classify(const struct ranking *ranking, const struct session_thread *thread)
{
	if (thread == ranking->triggering)
		return THREAD_TRIGGERING;
	if (is_our_name(thread->comm))
		return THREAD_OURS;
	if (thread->pid > 0 && thread->pid == ranking->pid)
		return THREAD_SIBLING;
	if (thread->tid == 0)
		return THREAD_IDLE;
	return GPOINTER_TO_INT(
		       g_hash_table_lookup(ranking->processes, GINT_TO_POINTER(thread->pid)))
		       ?: THREAD_KERNEL;
}

static int compare_threads(const void *a, const void *b, void *ranking)
{
	const struct session_thread *x = *(void *const *)a, *y = *(void *const *)b;

	return classify(ranking, x) - classify(ranking, y)
		       ?: COMPARE(y->instructions, x->instructions) ?: COMPARE(y->samples, x->samples) ?: COMPARE(y->operations, x->operations);
}

void threads_rank(struct session *session, GPtrArray *threads)
{
	g_autoptr(GHashTable) processes = threads->len > 1 ? classify_processes(session) : NULL;
	const struct session_thread *triggering = triggering_thread(session);
	struct ranking ranking = { triggering, triggering ? triggering->pid : session->trigger.pid,
				   processes };

	if (processes)
		g_ptr_array_sort_with_data(threads, compare_threads, &ranking);
}
