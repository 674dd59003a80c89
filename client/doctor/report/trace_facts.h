/* What a report says of the trace hardware, beside its checks. */
#pragma once

#include "client/doctor/report/rig.h"
#include "client/doctor/report/transcript.h"

/* These two are the suite's: see check.h. */
bool trace_prepare(struct rig *rig, struct transcript *transcript, json_object *facts,
		   GError **error);
void trace_measure(struct rig *rig, struct transcript *transcript, json_object *facts);

/* Enough steps to go round the rig's ring, and an ETR's own buffer, more than once. */
unsigned steps_to_wrap(const struct rig *rig);
