#include "common/session/thread_rank.h"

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
	GHashTable *processes; /* pid -> enum thread_class, for those that have an address space */
};

static bool has_our_name(const struct session_thread *thread)
{
	static const char *const names[] = { "backtrail", "backtraild", "backtrail-worke", NULL };

	return thread->comm && g_strv_contains(names, thread->comm);
}

const struct session_thread *triggering_thread(struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;
	const struct session_thread *thread = NULL;

	if (trigger->tid > 0)
		thread = session_thread_by_tid(session, trigger->tid, trigger->event_ns);
	return thread && !has_our_name(thread) ? thread : NULL;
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
	if (has_our_name(thread))
		return THREAD_OURS;
	if (ranking->triggering && thread->pid > 0 && thread->pid == ranking->triggering->pid)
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
		       ?: COMPARE(y->instructions, x->instructions) ?: COMPARE(y->samples, x->samples);
}

void threads_rank(struct session *session, GPtrArray *threads)
{
	g_autoptr(GHashTable) processes = threads->len > 1 ? classify_processes(session) : NULL;
	struct ranking ranking = { triggering_thread(session), processes };

	if (processes)
		g_ptr_array_sort_with_data(threads, compare_threads, &ranking);
}
