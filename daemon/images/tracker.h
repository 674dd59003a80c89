/* The live history: follows every process of this machine, and keeps the code that they map.
 *
 * Call from the thread of the event loop, except where a function says otherwise. Nothing that
 * runs on the loop touches a disk or another process's memory.
 */
#pragma once

#include <systemd/sd-event.h>

#include "common/store/raw.h"
#include "common/store/store.h"
#include "daemon/config/config.h"
#include "daemon/tracker/facts.h"

struct held_files;
struct loan;
struct thread_watcher;
struct tracker;
struct tracker_slice;

struct tracker_status {
	unsigned cpus; /* whose records are being read */
	uint64_t processes, threads;
	uint64_t records, lost_records, scans; /* since the start */
	uint64_t log_size;
	int64_t log_span_ns; /* how far back the log reaches */
	uint64_t images, image_bytes, images_pending, images_missing;
};

/* Open the events and read /proc: start tracing after this. Block signals first, since it starts
 * threads. Fails if perf events are not allowed. @store must outlive the tracker.
 */
struct tracker *tracker_start(sd_event *loop, const struct store *store,
			      const struct history_config *options, GError **error);
/* Returns false if a thread is stuck on a dead mount. The process must then exit without freeing
 * the tracker or its store.
 */
bool tracker_stop(struct tracker *tracker);
/* Free every slice first. */
void tracker_free(struct tracker *tracker);
DEFINE_AUTO(tracker)

void tracker_set_options(struct tracker *tracker, const struct history_config *options);
/* Keep the mappings of data too, as long as the machine has SPE. */
void tracker_want_data(struct tracker *tracker, bool is_wanted);

/* Call when a CPU has come or gone. The tracker also looks by itself, every few seconds. */
void tracker_check_cpus(struct tracker *tracker);

void tracker_get_status(struct tracker *tracker, struct tracker_status *ret_status);

/* Now, on the clock of perf records and ID.raw. From any thread; takes no lock. */
int64_t tracker_now(const struct tracker *tracker);
/* A recent time of the host's CLOCK_MONOTONIC on that clock. From any thread; takes no lock. */
int64_t tracker_time_of_monotonic(const struct tracker *tracker, int64_t monotonic_ns);

/* Add the CPUs that are running the process @pid. From any thread; rather than wait, it adds none.
 */
void tracker_find_cpus(const struct tracker *tracker, int pid, cpu_set_t *cpus);

/* Like thread_facts_read(), but also knows threads that ended in the last few seconds. */
struct thread_facts *tracker_describe(struct tracker *tracker, int tid);

/* As change_log_watch(). */
void tracker_watch_threads(struct tracker *tracker, struct thread_watcher *watcher);
void tracker_unwatch_threads(struct tracker *tracker, struct thread_watcher *watcher);

/* Its copies. None is made until their room has been measured. */
struct held_files *tracker_held_files(const struct tracker *tracker);
/* From any thread. */
bool tracker_is_copying(const struct tracker *tracker);
/* Call when copies were lost. The tracker also tries by itself, every few seconds. */
void tracker_retry_copies(struct tracker *tracker);

/* The quick step of a snapshot: call soon after the freeze; the rings may be running again. It
 * takes the switch records and a reference to the history up to now.
 */
struct tracker_slice *tracker_cut(struct tracker *tracker);

struct slice_options {
	bool kernel;			 /* the kernel was traced, so its text is needed */
	const struct raw_clock *counter; /* as given to raw_add_clock(), or NULL */
	bool symbols_only; /* of the kernel: samples need its names, and not its text */
	bool only_needed;  /* of the images: those that the trace or samples in ID.raw can reach */
	int subject_pid;   /* whose memory is read before any other's; or not above 0 */
};

/* The slow steps, for the saving thread, one slice at a time. The first comes before compressing
 * the trace, since it reads code from processes that may be about to end.
 */
void tracker_slice_read(struct tracker_slice *slice, const struct slice_options *options);
/* Write history, switches, images and notes into @raw, and link the images into @stage. */
bool tracker_slice_write(struct tracker_slice *slice, const struct stage *stage, sqlite3 *raw,
			 const struct slice_options *options, GError **error);
/* After that: a needed file that has no copy, for the worker, or NULL. */
struct loan *tracker_slice_take_loan(struct tracker_slice *slice);
/* From any thread. */
void tracker_slice_free(struct tracker_slice *slice);
DEFINE_AUTO(tracker_slice)
