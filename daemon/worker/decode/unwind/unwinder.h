/* From a stored sample, or a thread's registers and its whole stack, to its frames.
 *
 * The kernel follows frame pointers blindly: it leaves out the caller of a function that keeps
 * none, and follows whatever else the register holds. So each step is checked against the unwind
 * tables. A link of the kernel's chain is used where the function is known to have made one; other
 * steps need the sample's few words of stack, and past those the stack is cut short. A whole stack
 * goes by the tables alone, and by frame pointers only where there are none.
 */
#pragma once

#include "common/perf/sample_format.h"
#include "daemon/worker/decode/raw_input.h"
#include "daemon/worker/model/images.h"
#include "daemon/worker/symbols/frame_table.h"

struct unwinder;

struct unwound_frame {
	struct function *function;
	bool kernel;
	/* Of a frame in user space, as struct taken_frame has them. */
	bool is_exact, is_signal, is_guess;
	uint64_t address, offset;
};

struct unwinder *unwinder_new(const struct raw_input *source, bool has_link_register);
void unwinder_free(struct unwinder *unwinder);
DEFINE_AUTO(unwinder)

/* Fill @frames, innermost first, from @sample and the words that follow it. @thread may be NULL.
 * Returns NULL if the stack is whole, or else one of the CUT_ texts.
 */
const char *unwind(struct unwinder *unwinder, const struct stored_sample *sample,
		   const struct history_thread *thread, GArray *frames);

struct stack_words {
	uint64_t address;
	const uint64_t *words;
	size_t count;
};

struct whole_stack {
	int64_t at_ns;
	struct register_file registers;
	const struct stack_words *parts;
	size_t n_parts;
	bool is_cut; /* there was more than the parts hold */
	bool is_at_signal;
};

/* The same for @stack. */
const char *unwind_whole(struct unwinder *unwinder, const struct whole_stack *stack,
			 const struct history_thread *thread, GArray *frames);
