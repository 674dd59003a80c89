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
	EVENT_CALL,   /* `address` is the return address */
	EVENT_RETURN,
	EVENT_JUMP, /* to another function, or falling into it */
	EVENT_INDIRECT_JUMP,
	EVENT_EXCEPTION_RETURN,

	EVENT_EXCEPTION, /* `detail` is its type */
	EVENT_NO_CODE,	 /* `detail` is the reason */
	EVENT_GAP,	 /* likewise; `flags` is the scope */

	/* `address` is the tid; `flags` tells whether a Trace On came before, and `detail` whether
	 * its place among the thread's slices on other CPUs is unknown.
	 */
	EVENT_SLICE,
	/* `detail` is the kind of arrival that is due, and `address` a call's return address.
	 * `flags` tells whether the thread is still running, at the end of a piece.
	 */
	EVENT_END,
	/* Between slices: the stream was blind, for the reason in `detail`. `flags` tells whether
	 * the slice before ended with the same gap.
	 */
	EVENT_HOLE,
};

struct flow_event {
	uint64_t instruction; /* how many ran in the piece before it */
	int64_t time;	      /* or NO_TIME */
	uint64_t address;
	union {
		struct function *function;
		const struct history_thread *thread; /* of EVENT_SLICE */
		uint64_t expected;		     /* of EVENT_END: the next address, or 0 */
	};
	uint8_t kind;
	uint8_t flags; /* of an arrival, enum place_flag */
	uint16_t detail;
	uint8_t emulated; /* of an exception: the kind of branch that it took the place of, if any
			   */
};

struct events {
	struct flow_event *items;
	size_t count, room;
	uint64_t ranges, instructions, exceptions;
	int64_t first_ns, last_ns; /* its timestamps, or NO_TIME */
};

/* Fill @events, whose `items` may be reused and are the caller's to free. */
void events_from_path(struct events *events, const struct path *path);
