#include "daemon/capture/stacks/signal_stacks.h"

#include <signal.h>
#include <sys/ioctl.h>

#include "common/base/sysfs.h"
#include "daemon/capture/samples/stack_ring.h"
#include "daemon/runtime/tracefs.h"

/* The rule's own record of the delivery may be written first; a signal that is sent comes later. */
#define EARLIEST_NS NS_PER_MS
#define LATEST_NS NS_PER_S

#define DUMPS_CORE "((sig >= 3 && sig <= 8) || sig == 11 || sig == 24 || sig == 25 || sig == 31)"
G_STATIC_ASSERT(SIGQUIT == 3 && SIGFPE == 8 && SIGKILL == 9 && SIGSEGV == 11 && SIGXCPU == 24 &&
		SIGXFSZ == 25 && SIGSYS == 31);

/* Any other fatal signal is delivered as SIGKILL, to every thread of a process that exits too. That
 * and handled signals are common, so they cost less and cannot overwrite a crash. The handlers 0
 * and 1 are SIG_DFL and SIG_IGN.
 */
enum kind { KIND_CRASH, KIND_WATCHED, N_KINDS };
static const struct {
	const char *filter;
	uint32_t stack_size;
} kinds[N_KINDS] = {
	[KIND_CRASH] = { DUMPS_CORE " && sa_handler == 0", 32 * KIB },
	[KIND_WATCHED] = { "sig == 9 || (" DUMPS_CORE " && sa_handler > 1)", 8 * KIB },
};

#define RING_SIZE (256 * KIB)

static GMutex lock;
static GArray *rings; /* for each CPU, one of each kind; or NULL */
static bool are_watched;

static void close_ring(void *ring)
{
	perf_event_close(&((struct stack_ring *)ring)->event);
}

static bool add_rings(GArray *opened, uint64_t tracepoint, int cpu, GError **error)
{
	const struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT,
		.config = tracepoint,
		.sample_period = 1,
		.exclude_callchain_kernel = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};
	struct stack_ring ring;

	for (size_t i = 0; i < N_KINDS; i++) {
		if (!stack_ring_open(&ring, attr, kinds[i].filter, cpu, RING_SIZE,
				     kinds[i].stack_size, error))
			return false;
		g_array_append_val(opened, ring);
	}
	return true;
}

void signal_stacks_watch(uint64_t signals)
{
	are_watched = signals;
	for (unsigned i = KIND_WATCHED; rings && i < rings->len; i += N_KINDS)
		ioctl(g_array_index(rings, struct stack_ring, i).event.fd,
		      are_watched ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void replace_rings(GArray *opened)
{
	g_autoptr(GArray) old = rings;
	HOLD(&lock);

	rings = opened;
}

bool signal_stacks_open(GError **error)
{
	AUTO(tracepoint) struct tracepoint *point = tracepoint_find("signal:signal_deliver", error);
	g_autoptr(GArray) opened = g_array_new(false, false, sizeof(struct stack_ring));
	const cpu_set_t cpus = cpus_in_state("/sys", "online");

	if (!point)
		return false;
	g_array_set_clear_func(opened, close_ring);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (cpu_in(cpu, &cpus) && !add_rings(opened, point->id, cpu, error))
			return false;
	replace_rings(g_steal_pointer(&opened));
	signal_stacks_watch(are_watched);
	return true;
}

void signal_stacks_close(void)
{
	replace_rings(NULL);
}

static struct stack_copy *copy_of_record(const struct stack_record *record, uint32_t stack_size)
{
	g_autoptr(GByteArray) stored = g_byte_array_new();
	struct thread_look look = { { record->at_ns, .pid = record->pid, .tid = record->tid,
				      .cpu = record->cpu, .occasion = LOOK_AT_SIGNAL,
				      .syscall = -1 },
				    { 0 } };
	const struct stored_sample *sample;
	const uint64_t *frames;
	struct stack_copy *copy;

	stack_record_store(record, UINT_MAX, stored);
	sample = (const void *)stored->data;
	frames = (const uint64_t *)(sample + 1) + sample->kernel_frames;
	if (!sample->user_frames || !sample->sp)
		return NULL;
	if (sample->stack_words * sizeof(*frames) == stack_size)
		look.facts.flags = LOOK_CUT;
	look_set_frame(&look,
		       (struct frame_registers){ *frames, sample->sp, sample->fp, sample->lr });
	copy = stack_copy_new(&look);
	stack_copy_add(copy, sample->sp, frames + sample->user_frames,
		       sample->stack_words * sizeof(*frames));
	return copy;
}

struct stack_copy *signal_stacks_find(int tid, int64_t event_ns)
{
	HOLD(&lock);

	for (unsigned kind = 0; rings && kind < N_KINDS; kind++)
		for (unsigned i = kind; i < rings->len; i += N_KINDS) {
			g_autoptr(GBytes) found =
				stack_ring_find(&g_array_index(rings, struct stack_ring, i), tid,
						event_ns - EARLIEST_NS, event_ns + LATEST_NS);

			if (found)
				return copy_of_record(g_bytes_get_data(found, NULL),
						      kinds[kind].stack_size);
		}
	return NULL;
}
