/* The instructions by which a function's calls end, for a trigger that cannot use a return probe.
 */
#pragma once

#include <elfutils/libdwfl.h>

#include "common/util.h"
#include "daemon/trigger/function/function_reply.h"

struct code_range {
	GElf_Addr start;
	uint64_t size;
};

bool code_file_offset(Dwfl_Module *module, GElf_Addr address, uint64_t *ret_offset);

/* Set the exits and the ending in @reply, which has the entries of the struct code_range
 * @functions. What they jump to is searched too, and added to @functions.
 */
void function_exits_find(Dwfl_Module *module, GArray *functions, struct function_reply *reply);
