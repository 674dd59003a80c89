/* Reading a running process's own code, and the perf map that names it. Both may get stuck, so
 * each holds all that it needs, and can be a guarded call.
 */
#pragma once

#include "common/history/space.h"

struct jit_piece {
	char *path;
	uint64_t address;
	GBytes *bytes;
};

struct jit_memory {
	int tid;
	GArray *ranges; /* what history knows to have been executable, ascending */
	uint64_t budget;
	unsigned max_pieces;

	GArray *pieces;
	bool over_budget;
};

/* NULL if @maps holds no such code. */
struct jit_memory *jit_memory_new(int tid, const struct space *maps, uint64_t budget,
				  unsigned max_pieces);
void jit_memory_read(void *memory);
void jit_memory_free(void *memory);

struct perf_map {
	int tid;
	uint64_t max_size;
	GBytes *bytes; /* NULL if it has none */
	bool cut;
};

void perf_map_read(void *map);
void perf_map_free(void *map);
