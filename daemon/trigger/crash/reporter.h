/* The daemon's end of the BPF program in reporter.bpf.c. */
#pragma once

#include "daemon/runtime/thread.h"
#include "daemon/trigger/crash/report.h"

struct reporter;

/* Called on the thread that reads the reports. */
struct report_reader {
	void (*take)(void *context, const struct report *report);
	void (*lost)(void *context, uint64_t count); /* deaths and exits */
	void *context;
};

/* Not on @thread, since loading is slow. Fails where the kernel lacks BPF, or does not allow it. */
struct reporter *reporter_open(struct thread *thread, struct report_reader reader, GError **error);
void reporter_free(struct reporter *reporter);

/* From now on, these are faults too if they are handled, besides CRASH_SIGNALS. */
void reporter_add_fault_signals(struct reporter *reporter, uint64_t signals);

/* The id of a thread of process @pid that has lately ended, and knew itself as @inner_tid; or -1.
 */
int reporter_find_ended_thread(int pid, int inner_tid);
