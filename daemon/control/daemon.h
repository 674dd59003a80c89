/* The daemon's parts, as its main thread holds them. */
#pragma once

#include "daemon/config/access.h"
#include "daemon/runtime/alarm.h"
#include "daemon/sessions/sessions.h"

struct daemon_options {
	const char *config_path; /* NULL for the default */
	const char *store_path, *socket_path;
};

struct daemon {
	struct daemon_options options;
	char *application_socket;
	sd_event *loop;
	int64_t started_ns;
	bool stopping;
	struct thread *chores; /* for small files and name services */

	struct config *config;
	struct right_groups groups;
	uint64_t reloads;
	char *reload_error; /* why the last reload was refused, or NULL */

	struct store *store;
	int store_lock;
	struct tracker *tracker;
	char *history_problem; /* why there is no tracker */
	struct recorder *recorder;
	struct sessions *sessions;
	struct status *status;
	struct control *control;
	struct alarm start_deadline;
	GError *error; /* that ended the loop */
};

/* Run until SIGTERM or SIGINT. */
bool daemon_run(const struct daemon_options *options, struct config *config, GError **error);
