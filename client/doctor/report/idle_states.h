/* How often a CPU has entered each of its idle states. */
#pragma once

#include "common/base/util.h"

#define MAX_IDLE_STATES 10

struct idle_states {
	int cpu;
	int64_t entries[MAX_IDLE_STATES]; /* -1 for a state that it does not have */
};

struct idle_states idle_states_read(int cpu);
/* How deeply it has slept since @before, as the end of a sentence. */
char *idle_states_describe(const struct idle_states *before);
