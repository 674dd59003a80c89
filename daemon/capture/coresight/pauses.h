/* Events in a trace event's group, with which the kernel pauses and resumes it (Linux 6.16).
 *
 * A pauser fires once and is then off, and writes a sample into the trace event's ring of records.
 * If no freeze follows, the pause was in vain: the trace is resumed, and that pauser stays off for
 * a time that doubles. So no rate of events keeps a CPU paused, whatever becomes of them.
 *
 * Only another event can end a pause, and under a scope only while the scope runs. That one is a
 * timer, which also fires once.
 *
 * Turn them on while the trace event is stopped, and from its CPU, so that no other thread loses
 * trace.
 */
#pragma once

#include "common/perf/perf_event.h"
#include "common/store/raw.h"
#include "daemon/capture/pause_plan.h"

/* Beyond these, the oldest two count as one. */
#define PAUSES_IN_LOG 32

struct pauses {
	int leader;
	struct perf_target target;
	struct pause_event {
		int fd;
		uint64_t id;
		bool is_armed;
	} resumer, worker[3];
	GArray *pausers; /* NULL where the kernel cannot pause */
	struct raw_pause log[PAUSES_IN_LOG];
	unsigned logged;
	uint64_t count, last_id; /* of the pauser that fired last */
};

/* Where @leader cannot be paused, it only keeps the log. All zeros is closed. */
void pauses_open(struct pauses *pauses, int leader, struct perf_target target);
void pauses_close(struct pauses *pauses);

/* Have a pauser for each of @plans, and for nothing else. They start off. */
void pauses_follow(struct pauses *pauses, const GPtrArray *plans);
/* Is there anything for pauses_tend() to do? */
bool pauses_need_tending(const struct pauses *pauses);
/* Resume the trace, and turn on the pausers whose time has come. */
void pauses_tend(struct pauses *pauses);
/* A freeze has made use of the pause, if there is one. */
void pauses_note_freeze(struct pauses *pauses);

/* Keep the trace paused while the worker runs, or with NULL no longer. Returns false if it cannot.
 */
bool pauses_skip_worker(struct pauses *pauses, const struct worker_stay *stay);

void pauses_take_sample(struct pauses *pauses, const union perf_record *record);
/* Samples after @since_ns may have been lost, so it must be taken to be paused. */
void pauses_note_loss(struct pauses *pauses, int64_t since_ns);
/* Log that the trace stands still from @ns on, at an event of the thread @tid unless that is -1. */
void pauses_begin(struct pauses *pauses, int64_t ns, int tid);
void pauses_end(struct pauses *pauses, int64_t ns);
bool pauses_is_paused(const struct pauses *pauses);
