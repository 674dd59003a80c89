/* The places where other memory has lately replaced a file's code, and may hold a copy of it. */
#pragma once

#include "common/history/sideband.h"
#include "common/history/state.h"

#define MAX_DISPLACED 64

struct displaced {
	struct displaced_range {
		int pid;
		uint64_t start, end;
	} ranges[MAX_DISPLACED];
	unsigned count; /* of all that there were */
};

/* Call with each record of a mapping, before @state has it. Is it at such a place? A program maps
 * the memory, fills it and then protects it, and only the first of those records replaces the file.
 */
bool displaced_take(struct displaced *displaced, const struct state *state,
		    const struct sideband *record);
