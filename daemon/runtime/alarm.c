#include "daemon/runtime/alarm.h"

#define ACCURACY_US 1000

static int expired(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
	struct alarm *alarm = context;

	alarm->ring(alarm->context);
	return 0;
}

void alarm_init(struct alarm *alarm, sd_event *loop, job_fn *ring, void *context)
{
	*alarm = (struct alarm){ .ring = ring, .context = context };
	if (sd_event_add_time(loop, &alarm->source, CLOCK_MONOTONIC, UINT64_MAX, ACCURACY_US,
			      expired, alarm) < 0)
		g_error("cannot make a timer");
	alarm_set(alarm, TIME_MAX);
}

static uint64_t due_after(int64_t ns)
{
	return (uint64_t)(g_get_monotonic_time() + MAX(ns, 0) / NS_PER_US);
}

void alarm_set(struct alarm *alarm, int64_t ns)
{
	if (!alarm->source)
		return;
	sd_event_source_set_time(alarm->source, due_after(ns));
	sd_event_source_set_enabled(alarm->source,
				    ns == TIME_MAX ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

void alarm_hasten(struct alarm *alarm, int64_t ns)
{
	uint64_t due;

	if (alarm->source &&
	    (sd_event_source_get_enabled(alarm->source, NULL) <= 0 ||
	     sd_event_source_get_time(alarm->source, &due) < 0 || due > due_after(ns)))
		alarm_set(alarm, ns);
}

void alarm_clear(struct alarm *alarm)
{
	alarm->source = sd_event_source_disable_unref(alarm->source);
}
