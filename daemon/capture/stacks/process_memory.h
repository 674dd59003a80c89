/* Reading another process's memory and mappings, without stopping it. Any of this waits if the
 * process is stuck on a dead mount, so call it in a guarded call.
 */
#pragma once

#include "common/base/util.h"

struct mapped_range {
	uint64_t start, end;
	bool is_code, is_guard, is_first_stack;
};

/* Through its thread @tid, since its first may have ended. Returns -1 with errno set. */
int process_memory_open(int pid, int tid);
/* Returns how many bytes were readable. */
size_t process_memory_read(int memory, uint64_t address, void *to, size_t size);

/* The struct mapped_range of the process of thread @tid, in order. */
GArray *process_mappings(int tid);
/* The one that holds @address, or NULL. */
const struct mapped_range *mapped_range_at(const GArray *mappings, uint64_t address);
