/* The whole stacks that the daemon took of the trigger's process, unwound. They are read before any
 * source is decoded, and are `stacks` in struct raw_input. Times are on the clock of ID.raw.
 */
#pragma once

#include "common/perf/stack_format.h"
#include "daemon/worker/decode/raw_input.h"
#include "daemon/worker/model/images.h"

/* A real frame: an inlined function has none. */
struct taken_frame {
	/* Where the function goes on: a return address, unless it `is_exact`. Then the thread was
	 * at that instruction, which has not completed; in a system call it is the one after the
	 * call.
	 */
	uint64_t address;
	bool is_exact;
	/* The code that a signal's handler returns to. The next frame is the one interrupted. */
	bool is_signal;
	bool is_guess;		   /* no unwind table led to it from the frame before */
	struct function *function; /* a `body`: without bounds, all such code of its image */
	uint64_t offset;	   /* of `address` in the function's image, if it has one */
};

struct taken_stack {
	int pid, tid;
	const struct history_thread *thread; /* or NULL */
	int64_t at_ns;
	int64_t since_ns; /* it ran no code of its own from then until at_ns */
	bool is_at_fault; /* the innermost frame's instruction caused a signal */
	GArray *frames;	  /* of struct taken_frame, innermost first; empty if there is no stack */
	/* NULL if the frames reach main() or the thread's start. The C library's frames beyond
	 * main() and start_thread() are left out.
	 */
	const char *cut;
	/* For the join to set, as in `thread_stacks`. */
	int64_t call_id; /* or 0 */
	bool is_fault_traced;
	uint64_t fault_instruction;

	/* As in `thread_stacks`. What is not known is 0, or -1 for an id. */
	char *missing, *syscall, *fault;
	enum stack_state state;
	int cpu, signal, owner_tid;
	uint64_t mutex_address, fault_address;
	bool has_fault_address, is_of_trigger;
};

struct taken_stacks;

/* A session without any gives an empty set. */
struct taken_stacks *taken_stacks_load(const struct raw_input *input, GError **error);
void taken_stacks_free(struct taken_stacks *stacks);

/* Of struct taken_stack; a thread has at most one. */
const GPtrArray *taken_stacks_all(const struct taken_stacks *stacks);
/* NULL unless the thread @tid, whose life is @thread if that is known, has one with frames. */
struct taken_stack *taken_stacks_find(const struct taken_stacks *stacks, int tid,
				      const struct history_thread *thread);
