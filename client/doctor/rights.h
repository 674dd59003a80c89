/* What the kernel lets the daemon do. */
#pragma once

#include "client/doctor/findings.h"

/* @process is the daemon's directory in @root's /proc, or "self" for one that we would start. The
 * kernel's text is needed only @for_trace.
 */
void check_rights(struct findings *findings, const char *root, const char *process, bool for_trace);
