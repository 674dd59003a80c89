/* A traced thread in the second pass: its stack, its gaps, and what it did last. */
#pragma once

#include "daemon/worker/decode/join/stack_link.h"

struct open_gap {
	int64_t stream;
	int64_t from_ns, until_ns; /* on the clock of ID.raw */
	uint64_t address, at_instruction;
	int64_t next_row;
	const struct image *image;
	enum gap_reason reason;
};

/* A stretch of a piece's instructions that are the thread's. */
struct thread_slice {
	const struct piece *piece;
	uint64_t skipped, from_instruction, instructions;
	int64_t from_ns, until_ns;
};

/* What the next EVENT_RESUME means. */
enum left_at {
	LEFT_AT_UNKNOWN,   /* nothing is known of what came before */
	LEFT_AT_BRANCH,	   /* the slice before ended with the branch in `last_end` */
	LEFT_AT_EXCEPTION, /* the top frame is an exception that was just taken */
	LEFT_AT_NO_CODE,   /* it has been running code that is missing */
};

struct traced_thread {
	int tid; /* or -1 */
	const struct history_thread *known;
	const struct stream *home; /* of a thread that its id does not tell apart, such as idle */
	struct stack stack;
	struct stack_link link;
	int64_t first_ns;

	GArray *gaps, *slices;
	bool gap_is_open;
	unsigned segment_first_gap; /* the first that lies inside the open segment */
	struct held_segment *held;  /* what came before it, if a wrap lies between */

	const struct piece *piece; /* that it is in, or was in last */
	bool after_trace_on, was_unordered;
	enum left_at left_at;
	bool was_in_kernel; /* with LEFT_AT_NO_CODE */
	struct flow_event last_end;
	enum gap_reason lost; /* since its last slice, if anything is known to be */
	uint64_t losses_seen; /* on the stream of its last slice */

	GArray *jump_buffers;
	GHashTable *parked; /* stacks of coroutines */
	bool has_unseen_coroutines;
};

struct traced_thread *traced_thread_new(struct stack_world *world, int tid,
					const struct history_thread *known,
					const struct stream *home);
void traced_thread_free(struct traced_thread *thread);

/* Begin a gap now, unless one is open. */
void traced_thread_open_gap(struct traced_thread *thread, enum gap_reason reason, uint64_t address,
			    const struct function *function);
void traced_thread_close_gap(struct traced_thread *thread);

/* Close all frames, with @flags. The next push is a new root. */
void traced_thread_end_segment(struct traced_thread *thread, uint32_t flags);

/* @count rows were put before row @first, where the gaps from @first_gap on lie. */
void traced_thread_renumber(struct traced_thread *thread, int64_t first, unsigned first_gap,
			    int64_t count);

/* Open a gap, and give up the frames that may have changed in it. */
void traced_thread_lose_track(struct traced_thread *thread, enum gap_reason reason,
			      enum gap_scope scope, uint64_t address,
			      const struct function *function);

/* Note that @instructions of the current piece, after @skipped others, were its last. */
void traced_thread_add_slice(struct traced_thread *thread, uint64_t skipped, uint64_t instructions,
			     int64_t from_ns);
