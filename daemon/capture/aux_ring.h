/* One CPU's perf event with an AUX ring, which hardware writes to. Trace and SPE build on it.
 * Everything here runs on the freeze thread, or on one of its pool while it waits.
 *
 *                 open, start             disable, start
 *     CLOSED ---------------> RECORDING <----------------> (stopped, within one call of the owner)
 *        ^                        |
 *        |    after a while       |  the CPU went offline: OFFLINE
 *        +--- BUSY or FAILED <----+  a start failed
 */
#pragma once

#include "common/perf/perf_event.h"
#include "common/store/raw.h"
#include "daemon/runtime/thread.h"

enum ring_state {
	RING_CLOSED,
	RING_RECORDING,
	RING_OFFLINE,
	RING_BUSY, /* another tool holds the hardware */
	RING_FAILED,
};

struct aux_ring {
	enum ring_state state;
	char *problem; /* when BUSY or FAILED */
	int64_t retry_at;
	unsigned failures; /* in a row */

	struct perf_event event;
	struct watch watch;
	uint8_t *bytes; /* NULL unless it is open */
	size_t size;
	uint64_t time_running;
};

struct aux_request {
	struct perf_event_attr attr; /* what every such event needs is added */
	struct perf_target target;
	const char *scope; /* the path of the target's cgroup, if it is one */
	const char *sink;  /* for messages */
	size_t size;
	bool is_writable; /* else it overwrites itself */
	struct thread *thread;
	void (*ready)(void *context, uint32_t events); /* there are records */
	void *context;
};

/* A PERF_RECORD_AUX of such an event. */
struct aux_record {
	uint64_t offset, size, flags, time;
};

static inline struct aux_record aux_record_of(const union perf_record *record)
{
	return (struct aux_record){ record->words[1], record->words[2], record->words[3],
				    record->words[4] };
}

/* Open it, stopped. The error's code is errno. On failure it is still to be closed. */
bool aux_ring_open(struct aux_ring *ring, const struct aux_request *request, GError **error);
void aux_ring_close(struct aux_ring *ring);
/* Of one that is closed: why, and when to try again. */
void aux_ring_mark_failed(struct aux_ring *ring, enum ring_state state, const char *problem);
/* Is it closed, or has its time to try again come? */
bool aux_ring_is_due(const struct aux_ring *ring);

/* Returns false if the driver did not start it. */
bool aux_ring_enable(struct aux_ring *ring);
void aux_ring_disable(struct aux_ring *ring);
/* Is the event still there, and, unless it @may_rest, has it run since the last call? This
 * interrupts its CPU.
 */
bool aux_ring_is_alive(struct aux_ring *ring, bool may_rest);

uint64_t aux_ring_head(const struct aux_ring *ring);
/* How perf time follows from the CPU's counter, if the kernel says. */
bool aux_ring_read_clock(const struct aux_ring *ring, struct raw_clock *ret_clock);

const char *ring_state_name(enum ring_state state);
