/* The sources that the configuration asks for, kept running as one. */
#pragma once

#include "common/store/sources.h"
#include "daemon/capture/capture_source.h"

struct capture;

/* From any thread, since it is slow: find the hardware, size the rings, and get the snapshots'
 * memory. It never fails. Only the sources in @kinds, by SOURCE_BIT(), are made; capture_start()
 * brings the others.
 */
struct capture *capture_new(const struct capture_setup *setup, unsigned kinds);

/* Why it got no memory for snapshots, or NULL. */
const char *capture_shortage(const struct capture *capture);

/* On the main thread, before capture_note_status(): read what that needs from files. */
void capture_prepare_status(void);

/* The rest runs on the freeze thread, and is as struct source_operations describes. */

/* Free @old, which may be NULL, after taking over those of its sources that were not made anew. */
void capture_start(struct capture *capture, struct capture *old, bool paused);
void capture_free(struct capture *capture);

void capture_set_paused(struct capture *capture, bool paused);
bool capture_is_settling(const struct capture *capture);
void capture_retry(struct capture *capture, const struct host_state *host);
void capture_cpu_changed(struct capture *capture, int cpu, bool online);
void capture_scope_changed(struct capture *capture, const struct scope_place *place);
void capture_pause_plans_changed(struct capture *capture);
void capture_host_worker(struct capture *capture, struct worker_stay *stay);
/* The kinds that should be made anew. */
unsigned capture_outdated(const struct capture *capture, const struct hardware *found);

void capture_freeze(struct capture *capture, int cpu, int pid);
/* No other snapshot may be in the reserve, if this one is. */
struct snapshot *capture_collect(struct capture *capture, enum snapshot_place place);
struct snapshot_sizes capture_snapshot_sizes(const struct capture *capture);

void capture_note_status(struct capture *capture, struct sheet sheet);
/* From any thread: the status of the most exact source on @sheet, which this frees, with a summary
 * of each under "sources". */
json_object *capture_status(struct sheet sheet);
