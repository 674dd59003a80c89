/* What is particular to probing a Go function. */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/worker/symbols/elf_file.h"

/* The first instruction of the function at @entry that runs only once in a call. What comes before
 * checks for room on the stack, and runs again when the stack has grown.
 */
uint64_t go_past_stack_check(const struct elf_file *file, uint64_t entry);

/* After function_exits_find(), for the Go function at @entry. */
void go_finish_reply(const struct elf_file *file, uint64_t entry, struct function_reply *reply);
