#include "daemon/trigger/function/hit_cost.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/runtime/log.h"
#include "daemon/trigger/cpu_probes.h"
#include "daemon/trigger/function/function_threads.h"
#include "daemon/trigger/function/uprobe_event.h"

#define BATCHES 15
#define BATCH_SIZE 16
#define RING_SIZE (64 * KIB)
#define ASSUMED_HIT_NS (2 * NS_PER_US)

#ifdef __aarch64__
#define EMULATED_CODE "ret\n"
#define STEPPED_CODE "mov x0, x0\nret\n"
#else
#define EMULATED_CODE "jmp 1f\n1: ret\n"
#define STEPPED_CODE "ret\n"
#endif

/* Hidden, or their addresses come from the GOT, where arm64's linker confuses local labels. */
__attribute__((visibility("hidden"))) void hit_cost_emulated(void), hit_cost_stepped(void);
__asm__(".pushsection .text\n.balign 4\n"
	"hit_cost_emulated:\n" EMULATED_CODE "hit_cost_stepped:\n" STEPPED_CODE ".popsection\n");

/* The program itself comes first. */
static int find_offset(struct dl_phdr_info *program, UNUSED size_t size, void *context)
{
	struct probe_point *point = context;

	for (unsigned i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
		const uint64_t within = point->address - program->dlpi_addr - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && within < segment->p_filesz)
			point->offset = segment->p_offset + within;
	}
	return 1;
}

static int compare_times(const void *a, const void *b)
{
	return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

static uint64_t count_hits(const struct perf_event *samples)
{
	uint64_t reading[3];

	return read(samples->fd, reading, sizeof(reading)) > 0 ? reading[0] : 0;
}

static int64_t time_hits(const struct perf_event *samples, bool stepped)
{
	const uint64_t before = count_hits(samples);
	int64_t times[BATCHES];

	for (unsigned batch = 0; batch < BATCHES; batch++) {
		const int64_t start = thread_cpu_ns();

		for (unsigned i = 0; i < BATCH_SIZE; i++)
			if (stepped)
				hit_cost_stepped();
			else
				hit_cost_emulated();
		times[batch] = thread_cpu_ns() - start;
	}
	if (count_hits(samples) - before != (uint64_t)BATCHES * BATCH_SIZE) {
		log_message(LOG_WARNING,
			    "cannot measure what a probe costs, so each hit is counted as %d us",
			    (int)(ASSUMED_HIT_NS / NS_PER_US));
		return ASSUMED_HIT_NS;
	}
	qsort(times, BATCHES, sizeof(*times), compare_times);
	return MAX(times[BATCHES / 2] / BATCH_SIZE, 1);
}

static bool measure(bool in_batches, struct hit_costs *costs, GError **error)
{
	struct probe_point points[] = { { .address = (uintptr_t)hit_cost_emulated },
					{ .address = (uintptr_t)hit_cost_stepped } };
	AUTO_FD int program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
	AUTO(uprobe_event) struct uprobe_event *event = NULL;
	struct perf_event_attr attr;
	struct perf_event samples;

	if (program < 0)
		return fail_errno(error, "cannot open the daemon's own program");
	for (size_t i = 0; i < G_N_ELEMENTS(points); i++)
		dl_iterate_phdr(find_offset, &points[i]);
	event = uprobe_event_define(program, points, G_N_ELEMENTS(points), false, error);
	if (!event)
		return false;
	attr = probe_sampling((struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT,
							.config = event->tracepoint->id },
			      in_batches);
	attr.disabled = 0;
	if (!perf_event_open(&samples, &attr, 0, -1, RING_SIZE, error))
		return false;
	costs->emulated_ns = time_hits(&samples, false);
	costs->stepped_ns = time_hits(&samples, true);
	perf_event_close(&samples);
	return true;
}

bool hit_costs_measure(bool in_batches, struct hit_costs *ret_costs, GError **error)
{
	static struct hit_costs costs[2];

	if (!costs[in_batches].stepped_ns && !measure(in_batches, &costs[in_batches], error))
		return false;
	*ret_costs = costs[in_batches];
	return true;
}
