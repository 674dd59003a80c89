#include "daemon/worker/symbols/probes/inlined_copies.h"

#include <dwarf.h>
#include <string.h>
#include <time.h>

#define MAX_SCOPE_DEPTH 128
/* The rule waits for the answer, and a large program has gigabytes of debug information. */
#define PATIENCE (10 * CLOCKS_PER_SEC)

static bool is_wanted(const struct inlined_query *query, Dwarf_Die *function)
{
	const char *name = dwarf_diename(function), *symbol;
	const size_t length = strlen(query->plain_name);
	Dwarf_Attribute attribute;

	/* A rule that gives a mangled name has no plain one to go by. */
	if (!g_str_has_prefix(query->plain_name, "_Z") &&
	    !g_str_has_prefix(query->plain_name, "_R") &&
	    (!name || strncmp(name, query->plain_name, length) != 0 ||
	     (name[length] && name[length] != '<')))
		return false;
	symbol = dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
	if (symbol)
		return query->symbol_matches(query->context, symbol);
	return name && strncmp(name, query->plain_name, length) == 0;
}

/* A copy within the function itself, which recursion or a split leaves, is part of a seen call. */
static bool search_scope(const struct inlined_query *query, Dwarf_Die *scope, Dwarf_Die *function,
			 int depth, char *caller)
{
	Dwarf_Die child;

	for (int more = dwarf_child(scope, &child); more == 0 && depth < MAX_SCOPE_DEPTH;
	     more = dwarf_siblingof(&child, &child)) {
		const int tag = dwarf_tag(&child);

		if (tag == DW_TAG_inlined_subroutine && function && is_wanted(query, &child) &&
		    !is_wanted(query, function)) {
			g_strlcpy(caller, dwarf_diename(function) ?: "", FUNCTION_NAME_ROOM);
			return true;
		}
		if (search_scope(query, &child, tag == DW_TAG_subprogram ? &child : function,
				 depth + 1, caller))
			return true;
	}
	return false;
}

enum function_inlining inlined_copies_find(Dwfl_Module *module, const struct inlined_query *query,
					   char *caller)
{
	const clock_t start = clock();
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias;

	while ((unit = dwfl_module_nextcu(module, unit, &bias))) {
		if (search_scope(query, unit, NULL, 0, caller))
			return INLINING_SEEN;
		if (clock() - start > PATIENCE)
			return INLINING_NOT_SEARCHED;
	}
	return INLINING_NOT_SEEN;
}
