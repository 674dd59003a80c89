/* Follows the cgroup that `capture.scope` names, as its unit starts, stops and restarts. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/runtime/thread.h"

struct scope_place {
	int fd;		 /* of the cgroup's directory, or -1 */
	char *path;	 /* from the hierarchy's root, if there is an fd */
	bool has_daemon; /* and so its worker */
	char *absence;	 /* why there is none, or NULL */
};

struct scope_place scope_place_copy(const struct scope_place *place);
void scope_place_clear(struct scope_place *place);

struct scope_watch;

/* All of this runs on @thread, which may block. So does @changed. */
struct scope_watch *scope_watch_new(const struct scope_config *config, struct thread *thread,
				    job_fn *changed, void *context);
void scope_watch_free(struct scope_watch *watch);
DEFINE_AUTO(scope_watch)

const struct scope_place *scope_watch_place(const struct scope_watch *watch);
