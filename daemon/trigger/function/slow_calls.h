/* Finds calls that outlast a threshold, from samples at a function's entries and exits.
 *
 * Only a thread's outermost call is followed, since it is slow whenever an inner one is. Calls are
 * told apart by the stack pointer, so one that was left by longjmp ends at the next from as high
 * up.
 */
#pragma once

#include "daemon/trigger/probes.h"

enum { PROBE_ENTRY, PROBE_EXIT };

struct open_call {
	int pid, tid, cpu;
	int64_t entered_ns;
	uint64_t stack_pointer;
};

/* @returned says whether the call was seen to end; if not, its thread may have died in it. */
typedef void slow_call_fn(void *context, const struct open_call *call, bool returned);

struct slow_calls *slow_calls_new(int64_t threshold_ns, slow_call_fn *found, void *context);
void slow_calls_free(struct slow_calls *calls);
DEFINE_AUTO(slow_calls)

struct probe_reader slow_calls_reader(struct slow_calls *calls);
