/* One pass over a thread's calls and gaps, in order, with the stack that they make. Memory grows
 * only with the depth of that stack.
 *
 * Calls that reach beyond the window are cut to it. With a function in the filter, the walk covers
 * its calls and all beneath them. With CPUs, it covers the calls entered on them, and their callers
 * as mere context. Where the evidence is samples, their spans are walked: see sample_spans.h.
 */
#pragma once

#include "common/session/filter.h"
#include "common/session/gap.h"

struct walk_frame {
	int64_t id;
	struct call call;
	const char *detail;		/* of an exception */
	unsigned level;			/* among the frames that are reported */
	bool is_context, began_earlier; /* the second: before the window */
	void *data;			/* the visitor's own */

	/* These are known when the frame is left. */
	uint64_t self_instructions;
	int64_t self_ns, self_on_cpu_ns;

	bool is_cut, is_reported, folds, has_callees;
};

/* Any of these may be NULL. @parent is the innermost frame that has been entered, or NULL. */
struct walk_visitor {
	void (*enter)(void *context, struct walk_frame *frame, const struct walk_frame *parent);
	void (*leave)(void *context, const struct walk_frame *frame);
	void (*gap)(void *context, const struct gap *gap, const struct walk_frame *parent);
};

struct walk {
	struct session *session;
	const struct session_thread *thread;
	const struct filter *filter; /* which gives the source too; NULL for all of the best */
	int64_t root;		     /* if not 0, the one call that is walked */
	bool fold_kernel;
	/* If not 0, frames below this many levels may be left out or misplaced, and so the last
	 * level's own times and instructions are unknown. */
	unsigned levels;
	const struct walk_visitor *visitor;
	void *context;
};

void walk_run(const struct walk *walk);
