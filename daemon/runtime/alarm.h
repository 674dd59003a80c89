/* A one-shot timer of the main loop. */
#pragma once

#include "daemon/runtime/thread.h"

struct alarm {
	sd_event_source *source;
	job_fn *ring;
	void *context;
};

void alarm_init(struct alarm *alarm, sd_event *loop, job_fn *ring, void *context);
/* Ring after @ns, in place of any earlier setting; never with TIME_MAX. */
void alarm_set(struct alarm *alarm, int64_t ns);
/* The same, unless it is already set to ring sooner. */
void alarm_hasten(struct alarm *alarm, int64_t ns);
/* It can then be set, but will not ring. Harmless on one that is all zeros. */
void alarm_clear(struct alarm *alarm);
