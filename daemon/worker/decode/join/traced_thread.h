/* A traced thread in the second pass: its stack, its gaps, and what it did last. */
#pragma once

#include "daemon/worker/decode/join/stack.h"

struct gap {
	int64_t stream;
	int64_t from_ns, until_ns; /* on the clock of ID.raw */
	uint64_t address, at_instruction;
	int64_t next_row;
	const struct image *image;
	enum gap_reason reason;
};

/* A stretch of a piece's instructions that are the thread's. */
struct slice {
	const struct piece *piece;
	uint64_t skipped, from_instruction, instructions;
	int64_t from_ns, until_ns;
};

/* What the next EVENT_RESUME means. */
enum suspense {
	SUSPENSE_UNKNOWN,   /* nothing is known of what came before */
	SUSPENSE_BRANCH,    /* the slice before ended with the branch in `last_end` */
	SUSPENSE_EXCEPTION, /* the top frame is an exception that was just taken */
	SUSPENSE_NO_CODE,   /* it has been running code that is missing */
};

struct thread {
	int tid; /* or -1 */
	const struct history_thread *known;
	const struct stream *home; /* of a thread that its id does not tell apart, such as idle */
	struct stack stack;
	int64_t first_ns;

	GArray *gaps, *slices;
	unsigned segment_first_gap;
	bool gap_is_open;

	const struct piece *piece; /* that it is in, or was in last */
	bool after_trace_on, was_unordered;
	enum suspense suspense;
	bool was_in_kernel; /* with SUSPENSE_NO_CODE */
	struct event last_end;
	enum gap_reason lost; /* since its last slice, if anything is known to be */
	uint64_t losses_seen; /* on the stream of its last slice */

	GArray *jump_buffers;
	GHashTable *parked; /* stacks of coroutines */
	bool has_unseen_coroutines;
};

struct thread *thread_new(struct stack_world *world, int tid, const struct history_thread *known,
			  const struct stream *home);
void thread_free(struct thread *thread);

/* Begin a gap now, unless one is open. */
void thread_open_gap(struct thread *thread, enum gap_reason reason, uint64_t address,
		     const struct function *function);
void thread_close_gap(struct thread *thread);

/* Close all frames, with @flags. The next push is a new root. */
void thread_end_segment(struct thread *thread, uint32_t flags);

/* Open a gap, and give up the frames that may have changed in it. */
void thread_lose_track(struct thread *thread, enum gap_reason reason, enum gap_scope scope,
		       uint64_t address, const struct function *function);

/* Note that @instructions of the current piece, after @skipped others, were its last. */
void thread_add_slice(struct thread *thread, uint64_t skipped, uint64_t instructions,
		      int64_t from_ns);
