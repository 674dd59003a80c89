/* A short real capture and decode of calls that doctor makes itself. */
#pragma once

#include "client/doctor/examined_daemon.h"
#include "client/doctor/findings.h"

/* What the daemon's status shows to be wrong. */
void check_daemon(struct findings *findings, const struct examined_daemon *examined);

/* Returns true if the session had the calls, or samples of them. */
bool run_trial(struct findings *findings, const struct examined_daemon *examined);
