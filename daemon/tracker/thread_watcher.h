/* Tells of the names and control groups of threads, as the live history learns them. */
#pragma once

#include "common/history/state.h"
#include "daemon/tracker/facts.h"

struct thread_watcher {
	/* @facts are lent, and lack `unit` and `container`. They are NULL if @tid has ended. */
	void (*changed)(struct thread_watcher *watcher, int tid, const struct thread_facts *facts);
};

/* Of every running thread. */
void thread_watcher_tell_all(struct thread_watcher *watcher, const struct state *state);
/* Of those that @change, which has been applied to @state, may have changed. */
void thread_watcher_tell(struct thread_watcher *watcher, const struct state *state,
			 const struct change *change);
