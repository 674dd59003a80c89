/* Trace on every CPU, kept running: the sink groups under one memory budget. */
#pragma once

#include "common/base/json.h"
#include "daemon/capture/coresight/ring.h"

struct capture;

/* From any thread, since it is slow: find the hardware, size the rings, and get the snapshot's
 * memory. It never fails; a machine that cannot trace is sampled or records nothing, as the mode
 * has it, and says why.
 * @setup gives the freeze thread and the clock. With @problem it records nothing, and gives that
 * as the reason unless the hardware has a problem of its own.
 */
struct capture *capture_new(const char *sys, const struct capture_config *config,
			    struct ring_setup setup, const char *problem);

/* Why it got no memory for snapshots, or NULL. */
const char *capture_shortage(const struct capture *capture);

/* The rest runs on the freeze thread. */

void capture_start(struct capture *capture, bool paused);
void capture_free(struct capture *capture);

/* Close every event, so that another tool can have the hardware, or open them again. */
void capture_set_paused(struct capture *capture, bool paused);

/* Whether a sampled session needs the stack at any signal that has a handler. */
void capture_want_handled_stacks(struct capture *capture, bool wanted);

/* Every few seconds: try again to sample the CPUs that failed. Trace rings keep their own time. */
void capture_retry(struct capture *capture);

/* @cpu has gone offline or come online. */
void capture_cpu_changed(struct capture *capture, int cpu, bool online);

/* Could a new capture record more than this one, now that the hardware is as @found? */
bool capture_is_outdated(const struct capture *capture, const struct hardware *found);

/* Stop the sinks, that of @cpu first unless it is -1. capture_collect() must follow. */
void capture_freeze(struct capture *capture, int cpu);
/* Copy the rings and start them again. No other snapshot may be in the reserve, if this one is. */
struct snapshot *capture_collect(struct capture *capture, enum snapshot_place place);
struct snapshot_sizes capture_snapshot_sizes(const struct capture *capture);

/* The state as observed; docs/capture.md describes it. */
json_object *capture_status(struct capture *capture);
