/* What a signal's code says, in words. */
#pragma once

#include "common/base/util.h"
#include "common/perf/stack_format.h"

struct signal_cause {
	int signal, code; /* si_signo and si_code */
	enum fault_access access;
	bool is_sent_by_self;
};

/* Such as "write to unmapped memory", or NULL if the code tells nothing. */
char *fault_in_words(struct signal_cause cause);
/* Is the thread still at the instruction that caused the signal? */
bool fault_is_at_pc(struct signal_cause cause, bool is_arm);
