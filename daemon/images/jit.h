/* The code that processes wrote themselves, as a snapshot finds it: in their jitdumps, which are
 * exact, and in their memory, which may have changed since it ran.
 */
#pragma once

#include "common/history/state.h"
#include "daemon/images/needs.h"
#include "daemon/images/output.h"

struct jit_code;

struct jit_clocks {
	int64_t log_start_ns;
	int64_t monotonic_offset_ns;
	const struct raw_clock *counter; /* may be NULL */
};

/* Read up to @budget bytes from @processes, in their order, and their perf maps and jitdumps. */
struct jit_code *jit_read(const GPtrArray *processes, uint64_t budget,
			  const struct jit_clocks *clocks);
void jit_code_free(struct jit_code *code);
DEFINE_AUTO(jit_code)

/* After the log itself. */
bool jit_write(const struct jit_code *code, const struct needs *needs,
	       const struct slice_output *output, GError **error);
