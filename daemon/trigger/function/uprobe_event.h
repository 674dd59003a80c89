/* A set of uprobes on one file, defined in tracefs as one event.
 *
 * However many CPUs open it, the kernel has one handler to call at a hit, and waits for RCU only at
 * the last close. The uprobe PMU would make a handler for each CPU and point.
 */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/runtime/tracefs.h"

struct uprobe_event {
	struct tracepoint *tracepoint;
	char *name;
	int definitions; /* tracefs's list, which is locked until the event is open */
	size_t ip_at, fields_at;
	bool has_goroutines;
};

struct uprobe_hit {
	uint64_t ip, sp, fp, return_address;
	uint32_t point;		       /* its index */
	uint64_t goroutine, stack_top; /* or 0 */
};

/* Nothing is probed until a perf event is opened on its tracepoint. */
struct uprobe_event *uprobe_event_define(int file, const struct probe_point *points, unsigned count,
					 bool has_goroutines, GError **error);
/* Say that it has been opened, which from now on keeps it from being swept. */
void uprobe_event_opened(struct uprobe_event *event);
/* After its perf events are closed. On return the probes are out of every process. */
void uprobe_event_free(struct uprobe_event *event);
DEFINE_AUTO(uprobe_event)

bool uprobe_event_read(const struct uprobe_event *event, const struct probe_record *sample,
		       struct uprobe_hit *ret_hit);

/* Remove the definitions that killed daemons have left. They probe nothing, but pin their files. */
void uprobe_events_sweep(void);
