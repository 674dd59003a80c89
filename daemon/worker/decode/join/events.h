/* The first pass's result: a piece's path, reduced to what bears on call stacks.
 *
 * It is a row of slices, each a stretch of one thread between EVENT_SLICE and EVENT_END. Nothing in
 * it depends on earlier pieces: how a slice is entered is settled when slices are joined.
 */
#pragma once

#include "daemon/worker/decode/follow/path.h"

enum event_kind {
	/* Arrivals at a place, named after how execution got there. */
	EVENT_RESUME, /* in a way that only earlier events tell */
	EVENT_CALL,
	EVENT_RETURN,
	EVENT_JUMP, /* to another function, or falling into it */
	EVENT_INDIRECT_JUMP,
	EVENT_EXCEPTION_RETURN,

	EVENT_EXCEPTION,
	EVENT_NO_CODE, /* the thread runs code that is missing */
	EVENT_GAP,

	EVENT_SLICE,
	EVENT_END,
	EVENT_HOLE, /* between slices: the stream was blind */
};

/* There is one for every call and return, so each kind's facts share their room with the others'.
 * The first of each union is that of an arrival, an exception and missing code, unless it says
 * more.
 */
struct flow_event {
	uint64_t instruction; /* how many ran in the piece before it */
	int64_t time;	      /* or NO_TIME */
	union {
		uint64_t address;	 /* also of EVENT_GAP */
		uint64_t return_address; /* of EVENT_CALL, and of EVENT_END if a call is due */
		int64_t tid;		 /* of EVENT_SLICE */
	};
	union {
		struct function *function;	     /* also of EVENT_GAP */
		const struct history_thread *thread; /* of EVENT_SLICE */
		uint64_t expected;		     /* of EVENT_END: the next address, or 0 */
	};
	uint8_t kind;
	union {
		uint8_t flags;	     /* enum place_flag */
		uint8_t scope;	     /* of EVENT_GAP: enum gap_scope */
		bool after_trace_on; /* of EVENT_SLICE */
		bool still_running;  /* of EVENT_END: only the piece has ended */
		bool slice_has_gap;  /* of EVENT_HOLE: the slice before ended with the same gap */
	};
	union {
		uint16_t exception_type; /* of EVENT_EXCEPTION only */
		uint16_t reason; /* of EVENT_NO_CODE, EVENT_GAP and EVENT_HOLE: enum gap_reason */
		uint16_t due;	 /* of EVENT_END: the kind of arrival that comes next */
		bool unordered; /* of EVENT_SLICE: its place among those on other CPUs is unknown */
	};
	uint8_t emulated;  /* of EVENT_EXCEPTION: the kind of branch that it stood in for, if any */
	bool may_be_probe; /* of EVENT_EXCEPTION */
};

struct events {
	struct flow_event *items;
	size_t count, room;
	uint64_t ranges, instructions, exceptions;
	int64_t first_ns, last_ns; /* its timestamps, or NO_TIME */
	struct time_doubt doubt;
	bool ends_in_kernel;
};

/* Fill @events, whose `items` may be reused and are the caller's to free. */
void events_from_path(struct events *events, const struct path *path);
