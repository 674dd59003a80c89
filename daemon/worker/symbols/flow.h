/* What A64 code tells of a function whose symbol does not say enough. Places are file offsets. */
#pragma once

#include "daemon/worker/symbols/elf_file.h"

/* Does a call, or a conditional branch, within [@start, @end) go to @target? */
bool flow_calls(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t target);
bool flow_branches_to(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t target);

/* How far the code at @start surely goes: to the first return or jump that no conditional branch
 * passes, or to @limit.
 */
uint64_t flow_end(const struct elf_file *file, uint64_t start, uint64_t limit);
