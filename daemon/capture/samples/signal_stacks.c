#include "daemon/capture/samples/signal_stacks.h"

#include <signal.h>
#include <sys/ioctl.h>

#include "common/base/sysfs.h"
#include "daemon/capture/samples/stack_ring.h"
#include "daemon/runtime/tracefs.h"

/* The rule's own record of the delivery may be written first; a signal that is sent comes later. */
#define EARLIEST_NS (20 * NS_PER_MS)
#define LATEST_NS NS_PER_S

#define DUMPS_CORE "((sig >= 3 && sig <= 8) || sig == 11 || sig == 24 || sig == 25 || sig == 31)"
G_STATIC_ASSERT(SIGQUIT == 3 && SIGFPE == 8 && SIGKILL == 9 && SIGSEGV == 11 && SIGXCPU == 24 &&
		SIGXFSZ == 25 && SIGSYS == 31);

/* Any other fatal signal is delivered as SIGKILL, to every thread of a process that exits too. That
 * and handled signals are common, so they cost less and cannot overwrite a crash. The handlers 0
 * and 1 are SIG_DFL and SIG_IGN.
 */
enum kind { KIND_CRASH, KIND_KILL, KIND_HANDLED, N_KINDS };
static const struct {
	const char *filter;
	uint32_t stack_size;
	size_t ring_size;
} kinds[N_KINDS] = {
	[KIND_CRASH] = { DUMPS_CORE " && sa_handler == 0", 32 * KIB, 256 * KIB },
	[KIND_KILL] = { "sig == 9", 2 * KIB, 128 * KIB },
	[KIND_HANDLED] = { DUMPS_CORE " && sa_handler > 1", 2 * KIB, 128 * KIB },
};

struct signal_stacks {
	GArray *rings; /* for each CPU, one of each kind */
	bool has_handled;
};

static void close_ring(void *ring)
{
	perf_event_close(&((struct stack_ring *)ring)->event);
}

static bool add_rings(GArray *rings, uint64_t tracepoint, int cpu, GError **error)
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
		if (!stack_ring_open(&ring, attr, kinds[i].filter, cpu, kinds[i].ring_size,
				     kinds[i].stack_size, error))
			return false;
		g_array_append_val(rings, ring);
	}
	return true;
}

void signal_stacks_want_handled(struct signal_stacks *stacks, bool wanted)
{
	if (stacks->has_handled == wanted)
		return;
	stacks->has_handled = wanted;
	for (unsigned i = KIND_HANDLED; i < stacks->rings->len; i += N_KINDS)
		ioctl(g_array_index(stacks->rings, struct stack_ring, i).event.fd,
		      wanted ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

struct signal_stacks *signal_stacks_open(const cpu_set_t *cpus, GError **error)
{
	AUTO(tracepoint) struct tracepoint *point = tracepoint_find("signal:signal_deliver", error);
	g_autoptr(GArray) rings = g_array_new(false, false, sizeof(struct stack_ring));
	struct signal_stacks *stacks;

	if (!point)
		return NULL;
	g_array_set_clear_func(rings, close_ring);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (cpu_in(cpu, cpus) && !add_rings(rings, point->id, cpu, error))
			return NULL;
	stacks = g_atomic_rc_box_new(struct signal_stacks);
	stacks->rings = g_steal_pointer(&rings);
	stacks->has_handled = true;
	signal_stacks_want_handled(stacks, false);
	return stacks;
}

struct signal_stacks *signal_stacks_ref(struct signal_stacks *stacks)
{
	return stacks ? g_atomic_rc_box_acquire(stacks) : NULL;
}

static void stacks_clear(void *stacks)
{
	g_array_unref(((struct signal_stacks *)stacks)->rings);
}

void signal_stacks_free(struct signal_stacks *stacks)
{
	if (stacks)
		g_atomic_rc_box_release_full(stacks, stacks_clear);
}

static GByteArray *begin_stack(int cpu)
{
	const struct signal_stack start = { .cpu = cpu };

	return g_byte_array_append(g_byte_array_new(), (const uint8_t *)&start,
				   offsetof(struct signal_stack, sample));
}

GBytes *signal_stack_new(int cpu, struct stored_sample sample, const void *frames,
			 const void *words)
{
	GByteArray *stack = begin_stack(cpu);

	g_byte_array_append(stack, (const uint8_t *)&sample, sizeof(sample));
	g_byte_array_append(stack, frames, (unsigned)(sample.user_frames * sizeof(uint64_t)));
	stack_words_store(words, sample.stack_words, stack);
	return g_byte_array_free_to_bytes(stack);
}

static GBytes *stack_of_record(const struct stack_record *record)
{
	GByteArray *stack = begin_stack(record->cpu);

	stack_record_store(record, UINT_MAX, stack);
	return g_byte_array_free_to_bytes(stack);
}

GBytes *signal_stacks_find(const struct signal_stacks *stacks, int tid, int64_t event_ns)
{
	for (unsigned kind = 0; kind < N_KINDS; kind++)
		for (unsigned i = kind; i < stacks->rings->len; i += N_KINDS) {
			g_autoptr(GBytes) found =
				stack_ring_find(&g_array_index(stacks->rings, struct stack_ring, i),
						tid, event_ns - EARLIEST_NS, event_ns + LATEST_NS);

			if (found)
				return stack_of_record(g_bytes_get_data(found, NULL));
		}
	return NULL;
}
