/* Which of the calls that were open at a wrap are the callers that the trace after it revealed. */
#pragma once

#include "daemon/worker/decode/join/stack.h"

/* A segment that a wrap ended. Its rows are in chunks of their own. */
struct held_segment {
	GArray *frames; /* struct frame, outermost first: those that were open at its end */
	struct tally tally;
	struct stack_reading start, end;
	bool timed;
	int cpu, last_cpu;
	int64_t first_row;
	unsigned first_gap; /* that lies inside it */

	/* Of the segment after the gap. */
	uint64_t gap_instructions; /* how many may have run in it, whatever its times say */
	bool gap_is_timed;
	GArray *tallies; /* at each return from the root, a struct tally_entry for each frame */
};

static inline struct frame *held_frame(const struct held_segment *held, unsigned index)
{
	return &g_array_index(held->frames, struct frame, index);
}

/* A revealed caller continues the held frames from `first` to `last`. They are several where the
 * machine has one: a chain of tail calls, or an exception and its handler.
 */
struct continued_call {
	unsigned caller, first, last;
};

/* When the revealed caller @index of the segment that has just ended was left. */
const struct stack_reading *caller_exit(const struct stack *stack, unsigned index);

/* An array of struct continued_call, outermost first, with no frame or caller left out between two.
 * It is empty unless the match is sure. @gap is how many instructions may have run unseen.
 */
GArray *wrap_match(const struct held_segment *held, const struct stack *stack, double gap);
