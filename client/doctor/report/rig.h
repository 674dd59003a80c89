/* The workload under a daemon of doctor's own. All of that daemon's files are in the workspace. */
#pragma once

#include "client/doctor/examined_daemon.h"
#include "client/doctor/report/workload.h"
#include "client/doctor/report/workspace.h"
#include "common/session/session.h"

/* What the daemon records. Anything that is not named here is as configured. */
enum rig_view {
	VIEW_NOTHING,	 /* there is no daemon */
	VIEW_CONFIGURED, /* trace of all configured CPUs, with the configured memory */
	VIEW_SPE,	 /* no trace, but SPE of user space at a short period */
	/* The others have small rings, on the rig's CPUs. */
	VIEW_WORKLOAD,	      /* its user space, under a scope if there can be one */
	VIEW_WORKLOAD_KERNEL, /* the same with the kernel */
	VIEW_CPUS,	      /* the user space of all that runs there */
};

#define RIG_CPUS 2

struct rig {
	struct workspace *workspace;
	const char *config; /* or NULL */
	int cpus[RIG_CPUS], n_cpus;
	char *why_no_scope; /* NULL as long as there can be one */

	enum rig_view view;
	bool is_scoped;
	struct examined_daemon *daemon;
	struct store *store;

	/* Of the check in progress. */
	struct workload *workload;
	struct session *session; /* the last that was opened */
};

struct rig *rig_new(const char *config, GError **error);
void rig_free(struct rig *rig);
DEFINE_AUTO(rig)

bool rig_set_view(struct rig *rig, enum rig_view view, GError **error);
/* Of those that the daemon records. Fails with the daemon's reason if there is none. */
bool rig_choose_cpus(struct rig *rig, GError **error);
/* The daemon's status of the rig's first CPU, or NULL. */
json_object *rig_cpu_status(const struct rig *rig);

/* Empty rings, and a new workload on the first CPU. */
bool rig_begin(struct rig *rig, enum rig_view view, GError **error);
void rig_end(struct rig *rig);

/* Returns once the rings have been frozen. */
bool rig_snapshot(struct rig *rig, int64_t *ret_id, GError **error);
/* Wait until it is decoded, and make it rig->session. */
bool rig_open_session(struct rig *rig, int64_t id, GError **error);

/* Run a verb of the worker on @store. Returns what it printed, or NULL. */
char *run_worker_verb(const struct store *store, const char *const *words, GError **error);
