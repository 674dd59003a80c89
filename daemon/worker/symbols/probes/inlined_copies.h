/* Whether the debug information shows a function inlined into another. */
#pragma once

#include <elfutils/libdwfl.h>

#include "common/base/util.h"
#include "common/cli/function_reply.h"

struct inlined_query {
	const char *plain_name; /* without its scope or parameters */
	bool (*symbol_matches)(const void *context, const char *symbol);
	const void *context;
};

/* If it does, @caller, of FUNCTION_NAME_ROOM, gets the name of one that holds a copy. */
enum function_inlining inlined_copies_find(Dwfl_Module *module, const struct inlined_query *query,
					   char *caller);
