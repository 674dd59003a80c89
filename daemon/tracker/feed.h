/* The sideband records of all CPUs, as one stream in time order. */
#pragma once

#include <sched.h>
#include <systemd/sd-event.h>

#include "common/history/writer.h"
#include "daemon/tracker/self_mapping.h"

struct feed;

struct feed_reader {
	void *context;
	/* Records are about to be handed over. */
	void (*begin)(void *context);
	/* Also gets a SIDEBAND_LOST, with both its times, as soon as records may be missing. */
	void (*take)(void *context, enum sideband_type type, const struct sideband *record);
};

struct feed_counts {
	unsigned cpus;
	uint64_t records, lost_records;
};

struct feed *feed_start(sd_event *loop, const struct perf_clock *clock,
			const struct feed_reader *reader, GError **error);
void feed_free(struct feed *feed);

/* Hand over every record that was written before this call. The loop does so too. */
void feed_drain(struct feed *feed);

/* Something was worth waking up for: go on reading records as soon as they are written. */
void feed_stay_alert(struct feed *feed);

/* Follow CPUs that came or went. What they did meanwhile is reported as lost. */
void feed_check_cpus(struct feed *feed);

struct feed_counts feed_counts(const struct feed *feed);

/* A struct switch_copy of each CPU's switch records, which may go to another thread. */
GPtrArray *feed_copy_switches(const struct feed *feed);

/* As tracker_find_cpus(). */
void feed_find_cpus(struct feed *feed, int pid, cpu_set_t *cpus);
