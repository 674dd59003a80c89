/* What `backtrail-worker find-function NAME` writes about the ELF file on its standard input. The
 * daemon trusts none of it.
 */
#pragma once

#include <stdint.h>

#define FIND_FUNCTION_VERB "find-function"
#define MAX_FUNCTION_ENTRIES 16
#define MAX_FUNCTION_EXITS 64

enum function_finding {
	FUNCTION_FOUND,
	FUNCTION_NOT_ELF,
	FUNCTION_FOREIGN, /* the file is for another architecture */
	FUNCTION_MISSING,
	FUNCTION_STRIPPED, /* missing, and there is no symbol table */
	FUNCTION_INLINED,
	FUNCTION_INDIRECT,  /* an ifunc */
	FUNCTION_AMBIGUOUS, /* more than MAX_FUNCTION_ENTRIES have the name */
	N_FUNCTION_FINDINGS
};

/* How to see a call end. */
enum function_ending {
	ENDING_BY_RETURN_PROBE,
	/* A return probe replaces the return address, and an exception that meets it kills the
	 * program. Where there can be exceptions, the instructions that leave are probed instead.
	 */
	ENDING_BY_EXITS,
	ENDING_BY_EXITS_EARLY, /* and one of them jumps to code that cannot be followed */
	ENDING_UNKNOWN,
};

/* Places are offsets in the file. */
struct function_reply {
	uint32_t finding, ending, n_entries, n_exits;
	uint64_t entries[MAX_FUNCTION_ENTRIES], exits[MAX_FUNCTION_EXITS];
};
