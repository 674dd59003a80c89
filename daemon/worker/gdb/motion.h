/* Stepping and running, in either heading.
 *
 * The thread that is moved stops at the edge of each of its gaps, and crosses when it is moved that
 * way again. A run of the whole process stops at the breakpoint that is nearest in time.
 */
#pragma once

#include "daemon/worker/gdb/debuggee.h"

struct motion {
	struct debuggee_thread *thread;
	enum heading heading;
	bool is_step, is_alone;
	/* Addresses, ascending. Those that are not the user's are gdb's own, for `thread` alone. */
	const GArray *breakpoints, *users;
};

enum halt_reason {
	HALT_STEP,
	HALT_BREAKPOINT,
	HALT_NEW_CODE, /* gdb is to read the list of libraries, and ask for the same motion again */
	HALT_GAP,
	HALT_END,
};

struct halt {
	enum halt_reason reason;
	struct debuggee_thread *thread;
};

/* Adds remarks that say why it went no further. */
struct halt motion_make(struct debuggee *debuggee, const struct motion *motion);

/* The index of the first of the ascending @addresses that is no less than @address. */
unsigned address_index(const GArray *addresses, uint64_t address);
bool addresses_hold(const GArray *addresses, uint64_t address);
