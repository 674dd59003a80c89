/* One CPU's trace event, with its AUX ring. Everything here runs on the freeze thread, or on one of
 * its pool while it waits.
 */
#pragma once

#include "daemon/capture/aux_ring.h"
#include "daemon/capture/coresight/hardware.h"
#include "daemon/capture/coresight/pauses.h"
#include "daemon/capture/coresight/trace_part.h"
#include "daemon/capture/scope_watch.h"

#define MAX_TRACE_ID 0x6f

struct reach {
	int64_t ns;   /* about how far back the trace goes */
	bool is_full; /* so that it will go no further */
};

/* What all rings share. */
struct ring_setup {
	struct thread *thread;
	uint32_t pmu_type;
	bool kernel, guests, reports_trace_ids;
	bool is_scoped; /* the kernel runs the events only while the scope's threads run */
	struct scope_place scope;
	const GPtrArray *pause_plans;
	job_fn *paused; /* the kernel has paused a ring, which waits for ring_tend_pauses() */
	job_fn *halted; /* a ring waits for ring_restart() */
	void *context;
	int64_t (*now)(const void *clock); /* on the clock of perf records */
	const void *clock;
};

struct ring {
	const struct ring_setup *setup;
	const struct trace_source *source;
	struct aux_ring aux; /* an ETR keeps its trace while the CPU is offline */
	bool lacked_memory;  /* or so the kernel said, when it was last opened */
	int trace_id;
	bool has_reported_id; /* else that is the one that older kernels derive from the CPU */
	struct run_log log;
	uint64_t logged_runs;		/* log.count at the last start */
	int64_t started_ns, stopped_ns; /* the second is NO_TIME until ring_disable() */
	int64_t filled_ns; /* when the last run ended, if that was at the TRBE's limit; else NO_TIME
			    */
	uint64_t started_head;
	enum raw_loss loss_before_start;
	uint64_t valid_from;	    /* older positions cannot be trusted */
	bool halted;		    /* the kernel has stopped the trace */
	bool was_silent;	    /* it had halted without a sign, when it was last stopped */
	bool was_started_elsewhere; /* so that its trace may lack thread ids */
	struct pauses pauses;
	bool is_regrouping; /* its event stops and starts again, and no other thread runs meanwhile
			     */
	bool is_lent;	    /* to the worker, and so stopped */
	uint64_t restarts;
	unsigned recent_restarts;
};

void ring_init(struct ring *ring, const struct ring_setup *setup,
	       const struct trace_source *source);

enum open_result {
	OPEN_DONE,
	OPEN_TOO_LARGE, /* the kernel has not that much memory, or will not lock it */
	OPEN_FAILED,
};

/* Open it with @size bytes, stopped. On failure it is BUSY or FAILED. */
enum open_result ring_open(struct ring *ring, size_t size);
/* Start it from its own CPU, where the thread is left. On failure it is FAILED. */
bool ring_start(struct ring *ring);
/* Stop the hardware, unless that is done, and do nothing else. */
void ring_disable(struct ring *ring);
/* After ring_disable(): complete the log. The next run will follow @loss. */
void ring_settle(struct ring *ring, enum raw_loss loss);
/* Release the hardware and the trace. */
void ring_close(struct ring *ring);
void ring_fail(struct ring *ring, enum ring_state state, const char *problem);

/* Read what the kernel reported, and make room for more trace. */
void ring_service(struct ring *ring);
bool ring_needs_restart(const struct ring *ring);
void ring_restart(struct ring *ring);
/* Follow the setup's pause plans; resume it if it is paused. These may leave the thread on its CPU.
 */
void ring_follow_plans(struct ring *ring);
void ring_tend_pauses(struct ring *ring);
bool ring_skip_worker(struct ring *ring, const struct worker_stay *stay);
/* Stop a ring that is not its ETR's collector, or start it again. */
void ring_set_lent(struct ring *ring, bool is_lent);
/* Has the event run since the last call? This interrupts its CPU. */
bool ring_is_alive(struct ring *ring);

/* While it is not being written: copy the runs that it holds. */
void ring_copy(struct ring *ring, struct trace_part *trace, struct trace_buffer *buffer);
/* The position from which on it holds trace. */
uint64_t ring_oldest(const struct ring *ring);
int64_t ring_now(const struct ring *ring);
struct raw_unit ring_unit(const struct ring *ring);
/* Of a TRBE. */
struct reach ring_reach(const struct ring *ring);
