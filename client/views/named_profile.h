/* What ran in a session, by the names of functions, so that it can be set beside another build. */
#pragma once

#include "client/support/view.h"

/* Each is the largest of any call. */
struct longest_call {
	uint64_t instructions;
	int64_t ns;
};

/* Of samples, `instructions` counts those, and the rest means nothing. Callees are included. */
struct named_totals {
	uint64_t calls; /* whole ones, and in a recursion the outermost */
	uint64_t instructions;
	int64_t ns;
	uint64_t self_instructions;
	int64_t self_ns;
	struct longest_call longest_whole, longest_part;
	unsigned active;
};

struct named_profile {
	GHashTable *functions; /* struct named_totals by name, for all that were seen */
	uint64_t weight;       /* all instructions, or samples */
	uint64_t gaps;
	/* With a function in the filter, trace counts only within its whole calls. */
	uint64_t roots, partial_roots;
	struct longest_call longest_partial_root;
};

#define AUTO_PROFILE __attribute__((cleanup(named_profile_clear)))
void named_profile_clear(struct named_profile *profile);

void named_profile_measure(struct named_profile *profile, const struct view *view,
			   bool fold_kernel);
