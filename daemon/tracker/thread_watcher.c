#include "daemon/tracker/thread_watcher.h"

static void tell_of_thread(struct thread_watcher *watcher, const struct state *state,
			   const struct life *life)
{
	const struct life *leader = state_life(state, life->thread.pid) ?: life;

	watcher->changed(watcher, life->thread.tid,
			 &(struct thread_facts){ life->thread.pid, (char *)life->thread.comm,
						 (char *)leader->thread.comm,
						 .cgroup = life->process->cgroup });
}

static void tell_of_process(struct thread_watcher *watcher, const struct state *state,
			    const struct process *process)
{
	for (const GList *link = process ? process->running.head : NULL; link; link = link->next)
		tell_of_thread(watcher, state, link->data);
}

void thread_watcher_tell_all(struct thread_watcher *watcher, const struct state *state)
{
	GHashTableIter each;
	void *process;

	g_hash_table_iter_init(&each, state->processes);
	while (g_hash_table_iter_next(&each, NULL, &process))
		tell_of_process(watcher, state, process);
}

void thread_watcher_tell(struct thread_watcher *watcher, const struct state *state,
			 const struct change *change)
{
	const bool names = change->kind == CHANGE_THREAD || change->kind == CHANGE_FORK ||
			   change->kind == CHANGE_EXEC || change->kind == CHANGE_COMM;
	const struct life *life = names ? state_life(state, change->tid) : NULL;

	if (change->kind == CHANGE_EXIT)
		watcher->changed(watcher, change->tid, NULL);
	else if (change->kind == CHANGE_CGROUP || (names && change->tid == change->pid))
		tell_of_process(watcher, state, state_process(state, change->pid));
	else if (life)
		tell_of_thread(watcher, state, life);
}
