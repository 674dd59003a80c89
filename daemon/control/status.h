/* The daemon's status, for clients, for systemd and for the metrics file. */
#pragma once

#include "daemon/control/daemon.h"

#define STATUS_VERSION 1

struct status *status_new(struct daemon *daemon);
/* Write no more metrics. */
void status_stop(struct status *status);
/* After status_stop() and jobs_finish(). Removes the metrics file, which would only mislead. */
void status_free(struct status *status);

/* Call @take with the status as it is at some moment from now. Requests share the work, and however
 * many come, they take only a little of the freeze thread's time.
 */
void status_request(struct status *status, void (*take)(void *context, json_object *status),
		    void *context);

/* Bring the metrics up to date soon. */
void status_changed(struct status *status);
