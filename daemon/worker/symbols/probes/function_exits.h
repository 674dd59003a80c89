/* The instructions at which probes see a function's calls begin and end.
 *
 * A return probe is never used: it replaces the return address, which coroutines, exceptions and
 * the program's own backtraces rely on.
 */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/worker/symbols/elf_file.h"

/* Add an entry to @reply for each struct code_range of @functions. Fails if one cannot be probed.
 */
bool function_entries_find(const struct elf_file *file, const GArray *functions,
			   struct function_reply *reply);

/* Add the other points and the shape. @own has those functions, and then their cold parts. */
void function_exits_find(const struct elf_file *file, const GArray *own,
			 struct function_reply *reply);
