/* A server that is larger and stranger than the board: a sysfs tree, and a stand-in for perf and
 * the CoreSight drivers on a simulated clock. The linker puts it in place of the system calls.
 */
#pragma once

#include "common/perf/perf_event.h"
#include "daemon/capture/capture.h"

struct paper_design {
	int cpus;
	const char *release; /* of the kernel */
	bool has_etr;	     /* one for all CPUs, in place of their TRBEs */
	uint32_t midr;
	bool has_deep_idle;
	size_t etr_memory;    /* the largest buffer that the driver can get; 0 for any */
	int first_barred_cpu; /* no thread may move to it or a later one; 0 for none */
	int64_t fill_ns;      /* how fast a writable ring fills; 0 for never */
};

struct paper_cpu {
	struct perf_event_attr attr;
	bool is_running;
	bool is_silent; /* its TRBE writes nothing, and says nothing */
	bool is_full;	/* its TRBE has stopped at the ring's end, and the interrupt is pending */
};

/* In a new directory, which is the current one until paper_end(). */
void paper_build(struct paper_design design);
/* Write or replace a file of the tree. */
void paper_write(const char *text, const char *format, ...) G_GNUC_PRINTF(2, 3);
void paper_link(const char *target, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Start to trace, or start again as a reload does. */
void paper_start(struct capture_config config, const struct scope_place *scope);
/* It fails the test if the freeze thread has read a file or slept. */
void paper_end(void);

struct paper_cpu *paper_cpu(int cpu);
/* The ETR's buffer, as the driver has it. */
size_t paper_etr_size(void);
/* Let the scope's threads run on @cpu, which then gets the trace id @id. */
void paper_run_scope(int cpu, int id);

/* Run @work on the freeze thread, with the capture. */
void paper_call(void (*work)(struct capture *capture));
json_object *paper_status(void);
struct snapshot *paper_snapshot(void);

/* Keep the freeze thread busy for @blind_ns, send it a job, and let @then_ns pass. Returns how long
 * the job waited once the thread was free.
 */
int64_t paper_simulate(int64_t blind_ns, int64_t then_ns);
