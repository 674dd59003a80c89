/* From a stored sample to its stack.
 *
 * The kernel follows frame pointers blindly: it leaves out the caller of a function that keeps
 * none, and follows whatever else the register holds. So each step is checked against the unwind
 * tables. A link of the kernel's chain is used where the function is known to have made one; other
 * steps need the sample's few words of stack, and past those the stack is cut short.
 */
#pragma once

#include "common/perf/sample_format.h"
#include "daemon/worker/decode/raw_input.h"
#include "daemon/worker/model/images.h"

struct unwinder;

struct unwound_frame {
	struct function *function;
	bool kernel;
};

struct unwinder *unwinder_new(const struct raw_input *source, bool has_link_register);
void unwinder_free(struct unwinder *unwinder);
DEFINE_AUTO(unwinder)

/* Fill @frames, innermost first, from @sample and the words that follow it. @thread may be NULL.
 * Returns NULL if the stack is whole, or else one of the CUT_ texts.
 */
const char *unwind(struct unwinder *unwinder, const struct stored_sample *sample,
		   const struct history_thread *thread, GArray *frames);
