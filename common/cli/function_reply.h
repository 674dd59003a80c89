/* What `backtrail-worker find-function NAME` writes about the ELF file on its standard input. The
 * daemon trusts none of it.
 */
#pragma once

#include <stdint.h>

#define FIND_FUNCTION_VERB "find-function"
#define MAX_FUNCTION_ENTRIES 16
#define MAX_FUNCTION_POINTS 512
#define MAX_FUNCTION_PARTS 64
#define MAX_FUNCTION_SLOTS 16
#define FUNCTION_NAME_ROOM 96

enum function_finding {
	FUNCTION_FOUND,
	FUNCTION_NOT_ELF,
	FUNCTION_FOREIGN, /* the file is for another architecture */
	FUNCTION_MISSING,
	FUNCTION_STRIPPED, /* missing, and there is no symbol table */
	FUNCTION_INLINED,
	FUNCTION_INDIRECT,  /* an ifunc */
	FUNCTION_AMBIGUOUS, /* more than MAX_FUNCTION_ENTRIES have the name */
	FUNCTION_UNSAFE,    /* a probe at its start would be refused, or change what it does */
	N_FUNCTION_FINDINGS
};

/* Whether some calls do without the function's entry. */
enum function_inlining {
	INLINING_NOT_SEEN,
	INLINING_SEEN,
	INLINING_SUSPECTED, /* there is no debug information, and nothing calls it by name */
	INLINING_NOT_SEARCHED,
	N_INLININGS
};

enum function_trait {
	TRAIT_GOROUTINES = 1 << 0,    /* a call is known by its goroutine, whose stack may move */
	TRAIT_UNSEEN_EXITS = 1 << 1,  /* a call may end without passing a point */
	TRAIT_UNKNOWN_SLOTS = 1 << 2, /* `slots` is incomplete */
	TRAIT_NO_RECORD = 1 << 3,     /* on arm64, a frame of it may lack a frame record */
	TRAIT_MOVING_STACKS = 1 << 4, /* and no goroutine is known, as in Go's assembly */
};

enum point_role {
	POINT_ENTRY = 1 << 0,
	POINT_EXIT = 1 << 1,
	POINT_JUMP = 1 << 2,	 /* the call may go on in code that has no probes */
	POINT_AGAIN = 1 << 3,	 /* it may jump to an entry, which is then no new call */
	POINT_HANDOVER = 1 << 4, /* it may go on in a part that is followed */
	POINT_FOLLOWED = 1 << 5, /* in a function that it jumps to, which others may call too */
	POINT_EARLY = 1 << 6,	 /* in an epilogue that has yet to restore the return address */
	POINT_STEPPED = 1 << 7,	 /* the kernel cannot emulate it, so a hit takes two traps */
};

struct probe_point {
	uint64_t offset, address; /* in the file, and as it was linked */
	uint32_t roles;
	uint32_t depth; /* how far the stack pointer is below its value at the entry */
};

struct code_range {
	uint64_t start, size;
};

/* Where a call runs, and what it leaves on the stack. */
struct function_shape {
	uint32_t traits, n_parts, n_slots;
	/* How far below the entry's stack pointer its frames keep a return address: on arm64 the
	 * call's own, and on x86-64 that of a call that it makes.
	 */
	uint32_t slots[MAX_FUNCTION_SLOTS];
	struct code_range parts[MAX_FUNCTION_PARTS];
	struct code_range goroutine_end; /* where one that has ended last was */
};

struct function_reply {
	uint32_t finding, inlining, n_points;
	/* One example of each, or empty. */
	char inlined_in[FUNCTION_NAME_ROOM], jumps_to[FUNCTION_NAME_ROOM];
	struct function_shape shape;
	struct probe_point points[MAX_FUNCTION_POINTS];
};
