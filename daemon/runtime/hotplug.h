/* The kernel's notices of CPUs and CoreSight devices that come and go. */
#pragma once

#include <systemd/sd-event.h>

#include "common/base/util.h"

struct hotplug_handlers {
	void (*cpu_changed)(void *context, int cpu, bool online);
	/* A device has come, or notices were lost. */
	void (*look_again)(void *context);
	void *context;
};

struct hotplug *hotplug_watch(sd_event *loop, struct hotplug_handlers handlers, GError **error);
void hotplug_free(struct hotplug *hotplug);
