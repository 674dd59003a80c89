/* The live history: a state, the changes since then, and the state that they lead to.
 *
 * The log is bounded by folding its oldest changes into the first state. Changes lie in segments
 * that only grow, so a snapshot shares them with the saving thread instead of copying them.
 */
#pragma once

#include "daemon/tracker/thread_watcher.h"

struct change_log {
	struct state *base, *head;
	int64_t start_ns;  /* the time of `base` */
	int64_t newest_ns; /* of the last change */
	GQueue segments;
	unsigned folded; /* changes of the first segment that are in `base` */
	uint64_t size;	 /* in bytes */
	GSList *watchers;
};

/* A log as it was at one moment. */
struct log_view {
	struct state *base;
	int64_t start_ns;
	GPtrArray *segments;
	unsigned folded, last_count;
};

struct change_log *change_log_new(void);
void change_log_free(struct change_log *log);

/* @watcher hears at once of all threads, and then of each change. */
void change_log_watch(struct change_log *log, struct thread_watcher *watcher);
void change_log_unwatch(struct change_log *log, struct thread_watcher *watcher);

/* A change that is dated before the last one takes that one's time. */
void change_log_add(struct change_log *log, const struct change *change,
		    struct image_handle *image);

/* Fold the changes from before @before_ns, and as many more as @max_size demands. */
void change_log_trim(struct change_log *log, int64_t before_ns, uint64_t max_size);
/* Fold all changes, so that both states share their address spaces. */
void change_log_restart(struct change_log *log);

/* O(threads + segments). The view may be used and freed on another thread. */
struct log_view *change_log_view(const struct change_log *log);
void log_view_free(struct log_view *view);

/* Hand @take each change after the base. */
bool log_view_replay(const struct log_view *view, change_fn *take, void *context, GError **error);
