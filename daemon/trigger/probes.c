#include "daemon/trigger/probes.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/sysfs.h"

#ifdef __aarch64__
#define STACK_POINTER PERF_REG_ARM64_SP
#else
#define STACK_POINTER PERF_REG_X86_SP
#endif

#define RING_SIZE (32 * KIB)
#define ORDERED_RING_SIZE (128 * KIB)
#define STORM_WINDOW_NS (5 * NS_PER_MS)
#define STORM_WAKEUPS 16

struct probe {
	int fd, tag;
	uint64_t id;
	bool is_tracepoint;
};

struct cpu_probes {
	struct probes *owner;
	int cpu;
	struct perf_event ring; /* the first probe's, which all write to */
	GArray *probes;
	struct watch watch;
	bool listening;
	uint64_t lost;
};

struct probes {
	struct rule *rule;
	struct probe_reader reader;
	struct cpu_probes *cpus;
	unsigned n_cpus;
	struct timer timer;
	bool resting;
	int64_t window_start;
	unsigned wakeups;
	GArray *batch;
};

static struct probe *probe_at(const struct cpu_probes *cpu, unsigned index)
{
	return &g_array_index(cpu->probes, struct probe, index);
}

/* The words are: header, id, pid and tid, time, and then the raw data or the registers. */
static bool parse_sample(const struct cpu_probes *cpu, const union perf_record *record,
			 struct sample *sample)
{
	const uint8_t *rest = (const uint8_t *)&record->words[4];
	const size_t room = sizeof(*record) - 4 * sizeof(uint64_t) - sizeof(uint32_t);
	const struct probe *probe = NULL;
	uint32_t ids[2], raw_size;

	for (unsigned i = 0; i < cpu->probes->len && !probe; i++)
		if (probe_at(cpu, i)->id == record->words[1])
			probe = probe_at(cpu, i);
	if (record->header.type != PERF_RECORD_SAMPLE || !probe)
		return false;
	memcpy(ids, &record->words[2], sizeof(ids));
	*sample = (struct sample){ (int)ids[0], (int)ids[1], cpu->cpu, probe->tag,
				   .at_ns = (int64_t)record->words[3] };
	if (probe->is_tracepoint) {
		memcpy(&raw_size, rest, sizeof(raw_size));
		sample->raw = rest + sizeof(raw_size);
		sample->raw_size = MIN(raw_size, room);
	} else if (record->words[4] != PERF_SAMPLE_REGS_ABI_NONE) {
		sample->stack_pointer = record->words[5];
	}
	return true;
}

/* The kernel's own record of a loss comes only with the next sample, which may be never. */
static uint64_t count_lost(struct cpu_probes *cpu)
{
	uint64_t before = cpu->lost, values[2];

	cpu->lost = 0;
	for (unsigned i = 0; i < cpu->probes->len; i++)
		if (read(probe_at(cpu, i)->fd, values, sizeof(values)) == sizeof(values))
			cpu->lost += values[1];
	return cpu->lost - MIN(before, cpu->lost);
}

static bool nearly_full(const struct perf_event_mmap_page *page, uint64_t tail)
{
	return __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE) - tail > page->data_size / 2;
}

/* Hand over the samples up to @now. Returns how many were lost. */
static uint64_t drain(struct cpu_probes *cpu, int64_t now,
		      void (*take)(void *, const struct sample *), void *context)
{
	uint64_t tail = cpu->ring.page->data_tail;
	union perf_record record;
	struct sample sample;

	while (perf_event_peek(&cpu->ring, &record)) {
		if (parse_sample(cpu, &record, &sample)) {
			if (sample.at_ns > now)
				break;
			take(context, &sample);
		}
		perf_event_consume(&cpu->ring, &record);
	}
	return nearly_full(cpu->ring.page, tail) ? count_lost(cpu) : 0;
}

static void drain_unordered(struct cpu_probes *cpu, int64_t now)
{
	struct probes *probes = cpu->owner;
	uint64_t lost = drain(cpu, now, probes->reader.take, probes->reader.context);

	if (lost)
		gate_events_lost(probes->rule, lost);
}

static void add_to_batch(void *batch, const struct sample *sample)
{
	g_array_append_vals(batch, sample, 1);
}

static int compare_times(const void *a, const void *b)
{
	int64_t x = ((const struct sample *)a)->at_ns, y = ((const struct sample *)b)->at_ns;

	return (x > y) - (x < y);
}

/* Later samples stay behind, or a thread's could be seen out of order after it changed CPU. */
static int64_t drain_ordered(struct probes *probes, int64_t now)
{
	uint64_t lost = 0;

	for (unsigned i = 0; i < probes->n_cpus; i++)
		lost += drain(&probes->cpus[i], now, add_to_batch, probes->batch);
	g_array_sort(probes->batch, compare_times);
	for (unsigned i = 0; i < probes->batch->len && !lost; i++)
		probes->reader.take(probes->reader.context,
				    &g_array_index(probes->batch, struct sample, i));
	g_array_set_size(probes->batch, 0);
	return probes->reader.caught_up(probes->reader.context, now, lost);
}

static bool holds_samples(const struct cpu_probes *cpu)
{
	return __atomic_load_n(&cpu->ring.page->data_head, __ATOMIC_ACQUIRE) !=
	       cpu->ring.page->data_tail;
}

/* Arming epoll polls the event, which spends the wakeup of any sample since the last look. */
static void listen_to(struct cpu_probes *cpu)
{
	if (!cpu->listening)
		watch_again(&cpu->watch);
	cpu->listening = true;
	if (holds_samples(cpu))
		timer_set(&cpu->owner->timer, now_ns());
}

static void rest_until(struct probes *probes, int64_t when)
{
	probes->resting = when != TIME_MAX;
	if (probes->resting)
		timer_set(&probes->timer, when);
	for (unsigned i = 0; i < probes->n_cpus && !probes->resting; i++)
		listen_to(&probes->cpus[i]);
}

static bool has_samples(const struct probes *probes)
{
	for (unsigned i = 0; i < probes->n_cpus; i++)
		if (holds_samples(&probes->cpus[i]))
			return true;
	return false;
}

static void look_everywhere(void *context)
{
	struct probes *probes = context;
	int64_t now = now_ns(), next = TIME_MAX;

	if (probes->reader.caught_up)
		next = drain_ordered(probes, now);
	for (unsigned i = 0; i < probes->n_cpus && !probes->reader.caught_up; i++)
		drain_unordered(&probes->cpus[i], now);
	/* Samples that keep coming are taken in batches. */
	rest_until(probes, next == TIME_MAX && has_samples(probes) ? now + NS_PER_MS : next);
}

static bool is_storm(struct probes *probes, int64_t now)
{
	if (now - probes->window_start > STORM_WINDOW_NS) {
		probes->window_start = now;
		probes->wakeups = 0;
	}
	return ++probes->wakeups > STORM_WAKEUPS;
}

static void ring_ready(void *context, UNUSED uint32_t events)
{
	struct cpu_probes *cpu = context;
	struct probes *probes = cpu->owner;
	int64_t now = now_ns();

	cpu->listening = false;
	if (probes->resting)
		return;
	if (probes->reader.caught_up) {
		look_everywhere(probes);
		return;
	}
	drain_unordered(cpu, now);
	if (is_storm(probes, now))
		rest_until(probes, now + STORM_WINDOW_NS);
	else
		listen_to(cpu);
}

struct probes *probes_new(struct rule *rule, struct probe_reader reader, GError **error)
{
	AUTO(probes) struct probes *probes = g_new0(struct probes, 1);
	cpu_set_t online = cpus_in_state("/sys", "online");

	probes->rule = rule;
	probes->reader = reader;
	probes->batch = g_array_new(false, false, sizeof(struct sample));
	probes->cpus = g_new0(struct cpu_probes, (size_t)CPU_COUNT(&online));
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (cpu_in(cpu, &online))
			probes->cpus[probes->n_cpus++] = (struct cpu_probes){
				.owner = probes,
				.cpu = cpu,
				.ring.fd = -1,
				.probes = g_array_new(false, false, sizeof(struct probe)),
			};
	if (!probes->n_cpus) {
		set_error(error, 0, "sysfs lists no CPUs");
		return NULL;
	}
	return timer_open(&probes->timer, look_everywhere, probes, error) ? g_steal_pointer(&probes)
									  : NULL;
}

static bool add_on_cpu(struct cpu_probes *cpu, struct perf_event_attr *attr, const char *filter,
		       int tag, GError **error)
{
	size_t ring_size = cpu->owner->reader.caught_up ? ORDERED_RING_SIZE : RING_SIZE;
	struct probe probe = { .tag = tag, .is_tracepoint = attr->type == PERF_TYPE_TRACEPOINT };
	bool first = cpu->probes->len == 0;
	struct perf_event event;

	if (!perf_event_open(&event, attr, -1, cpu->cpu, first ? ring_size : 0, error))
		return false;
	if (first)
		cpu->ring = event;
	probe.fd = event.fd;
	ioctl(probe.fd, PERF_EVENT_IOC_ID, &probe.id);
	g_array_append_val(cpu->probes, probe);
	if (!first && ioctl(probe.fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->ring.fd) < 0)
		return fail_errno(error, "cannot share a perf event's ring");
	return !filter || ioctl(probe.fd, PERF_EVENT_IOC_SET_FILTER, filter) == 0 ||
	       fail_errno(error, "the kernel refuses the filter '%s'", filter);
}

bool probes_add(struct probes *probes, struct perf_event_attr attr, const char *filter, int tag,
		GError **error)
{
	bool is_tracepoint = attr.type == PERF_TYPE_TRACEPOINT;

	attr.sample_period = 1;
	attr.wakeup_events = 1;
	attr.disabled = 1;
	attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.read_format = PERF_FORMAT_LOST;
	attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
			   (is_tracepoint ? PERF_SAMPLE_RAW : PERF_SAMPLE_REGS_USER);
	attr.sample_regs_user = is_tracepoint ? 0 : UINT64_C(1) << STACK_POINTER;
	for (unsigned i = 0; i < probes->n_cpus; i++)
		if (!add_on_cpu(&probes->cpus[i], &attr, filter, tag, error))
			return false;
	return true;
}

static void start_watching(void *context)
{
	struct probes *probes = context;

	watch_start(&probes->timer.watch, probes->rule->gate->thread);
	for (unsigned i = 0; i < probes->n_cpus; i++) {
		struct cpu_probes *cpu = &probes->cpus[i];

		cpu->watch = (struct watch){ .fd = cpu->ring.fd,
					     .events = EPOLLIN | EPOLLONESHOT,
					     .ready = ring_ready,
					     .context = cpu };
		cpu->listening = true;
		watch_start(&cpu->watch, probes->rule->gate->thread);
	}
}

/* Each probe is on everywhere before the next is, so that exits can come before entries. */
void probes_start(struct probes *probes)
{
	thread_call(probes->rule->gate->thread, start_watching, probes);
	for (unsigned probe = 0; probe < probes->cpus[0].probes->len; probe++)
		for (unsigned i = 0; i < probes->n_cpus; i++)
			ioctl(probe_at(&probes->cpus[i], probe)->fd, PERF_EVENT_IOC_ENABLE, 0);
}

static void stop_watching(void *context)
{
	struct probes *probes = context;

	timer_close(&probes->timer);
	for (unsigned i = 0; i < probes->n_cpus; i++)
		watch_stop(&probes->cpus[i].watch);
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	thread_call(probes->rule->gate->thread, stop_watching, probes);
	for (unsigned i = 0; i < probes->n_cpus; i++) {
		struct cpu_probes *cpu = &probes->cpus[i];

		for (unsigned probe = 1; probe < cpu->probes->len; probe++)
			close_fd(&probe_at(cpu, probe)->fd);
		perf_event_close(&cpu->ring);
		g_array_unref(cpu->probes);
	}
	g_array_unref(probes->batch);
	g_free(probes->cpus);
	g_free(probes);
}
