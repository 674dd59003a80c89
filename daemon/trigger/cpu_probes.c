#include "daemon/trigger/cpu_probes.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/runtime/kernel_features.h"

#define CLOCK_STEP_US 20
#define RING_SIZE (32 * KIB)
#define BATCH_RING_SIZE (256 * KIB)

struct probe {
	int fd, tag;
	uint64_t id;
};

struct probe_reading {
	uint64_t count, enabled_ns, lost;
};

static struct probe *probe_at(const struct cpu_probes *cpu, unsigned index)
{
	return &g_array_index(cpu->probes, struct probe, index);
}

struct perf_event_attr probe_sampling(struct perf_event_attr attr, bool in_batches)
{
	attr.sample_period = 1;
	attr.watermark = in_batches;
	if (in_batches)
		attr.wakeup_watermark = BATCH_RING_SIZE / 4;
	else
		attr.wakeup_events = 1;
	attr.disabled = 1;
	attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
			   (kernel_lacks(FEATURE_LOST_COUNTS) ? 0 : PERF_FORMAT_LOST);
	attr.sample_type =
		PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW;
	return attr;
}

static bool add_bell(struct cpu_probes *cpu, const struct probe_plan *plan, GError **error)
{
	struct perf_event_attr attr = probe_sampling(plan->attr, false);

	attr.sample_type = 0;
	return perf_event_open(&cpu->bell, &attr, -1, cpu->cpu, page_size(), error);
}

static bool add_probe(struct cpu_probes *cpu, const struct probe_plan *plan, bool in_batches,
		      GError **error)
{
	struct perf_event_attr attr = probe_sampling(plan->attr, in_batches);
	const size_t ring_size = in_batches ? BATCH_RING_SIZE : RING_SIZE;
	struct probe probe = { .tag = plan->tag };
	bool first = cpu->probes->len == 0;
	struct perf_event event;

	if (!perf_event_open(&event, &attr, -1, cpu->cpu, first ? ring_size : 0, error))
		return false;
	if (first)
		cpu->ring = event;
	probe.fd = event.fd;
	ioctl(probe.fd, PERF_EVENT_IOC_ID, &probe.id);
	g_array_append_val(cpu->probes, probe);
	if (!first && ioctl(probe.fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->ring.fd) < 0)
		return fail_errno(error, "cannot share a perf event's ring");
	return !plan->filter || ioctl(probe.fd, PERF_EVENT_IOC_SET_FILTER, plan->filter) == 0 ||
	       fail_errno(error, "the kernel refuses the filter '%s'", plan->filter);
}

struct cpu_probes *cpu_probes_open(const GArray *plans, int number, bool in_batches, GError **error)
{
	struct cpu_probes *cpu = g_new(struct cpu_probes, 1);

	*cpu = (struct cpu_probes){ .cpu = number,
				    .ring.fd = -1,
				    .bell.fd = -1,
				    .probes = g_array_new(false, false, sizeof(struct probe)) };
	/* The event that is made and enabled first is served last, so the bell follows its sample.
	 */
	if (in_batches && !add_bell(cpu, &g_array_index(plans, struct probe_plan, 0), error))
		g_clear_pointer(&cpu, cpu_probes_free);
	for (unsigned i = 0; cpu && i < plans->len; i++)
		if (!add_probe(cpu, &g_array_index(plans, struct probe_plan, i), in_batches, error))
			g_clear_pointer(&cpu, cpu_probes_free);
	return cpu;
}

void cpu_probes_enable(const struct cpu_probes *cpu, unsigned plan)
{
	if (plan == 0 && cpu->bell.page)
		ioctl(cpu->bell.fd, PERF_EVENT_IOC_ENABLE, 0);
	ioctl(probe_at(cpu, plan)->fd, PERF_EVENT_IOC_ENABLE, 0);
}

void cpu_probes_muffle(struct cpu_probes *cpu, bool muffled)
{
	struct perf_event_mmap_page *page = cpu->bell.page;

	if (!page)
		return;
	page->data_tail = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
	ioctl(cpu->bell.fd, PERF_EVENT_IOC_PAUSE_OUTPUT, muffled);
}

void cpu_probes_free(struct cpu_probes *cpu)
{
	if (!cpu)
		return;
	for (unsigned probe = 1; probe < cpu->probes->len; probe++)
		close_fd(&probe_at(cpu, probe)->fd);
	perf_event_close(&cpu->bell);
	perf_event_close(&cpu->ring);
	g_array_unref(cpu->probes);
	g_free(cpu);
}

static struct probe_reading read_probe(const struct probe *probe)
{
	struct probe_reading reading = { 0 };

	return read(probe->fd, &reading, sizeof(reading)) > 0 ? reading
							      : (struct probe_reading){ 0 };
}

/* The time of an event that has ended stands still. */
bool cpu_probes_are_running(const struct cpu_probes *cpu)
{
	uint64_t before_ns = read_probe(probe_at(cpu, 0)).enabled_ns;

	g_usleep(CLOCK_STEP_US);
	return read_probe(probe_at(cpu, 0)).enabled_ns != before_ns;
}

bool cpu_probes_hold_samples(const struct cpu_probes *cpu)
{
	return __atomic_load_n(&cpu->ring.page->data_head, __ATOMIC_ACQUIRE) !=
	       cpu->ring.page->data_tail;
}

/* The words are: header, id, pid and tid, time, and then the raw data. */
static bool parse_sample(const struct cpu_probes *cpu, const union perf_record *record,
			 struct probe_record *sample)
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
	*sample = (struct probe_record){ (int)ids[0], (int)ids[1], cpu->cpu, probe->tag,
					 .at_ns = (int64_t)record->words[3] };
	memcpy(&raw_size, rest, sizeof(raw_size));
	sample->raw = rest + sizeof(raw_size);
	sample->raw_size = MIN(raw_size, room);
	return true;
}

/* The kernel's own record of a loss comes only with the next sample, which may be never. Where it
 * keeps no count, an empty ring has lost the hits that gave no sample, and any other has the
 * record.
 */
static uint64_t read_lost(const struct cpu_probes *cpu)
{
	uint64_t hits = 0, lost = 0;

	for (unsigned i = 0; i < cpu->probes->len; i++) {
		const struct probe_reading reading = read_probe(probe_at(cpu, i));

		hits += reading.count;
		lost += reading.lost;
	}
	if (!kernel_lacks(FEATURE_LOST_COUNTS))
		return lost;
	return cpu_probes_hold_samples(cpu) ? 0 : hits - MIN(hits, cpu->taken);
}

static bool nearly_full(const struct perf_event_mmap_page *page, uint64_t tail)
{
	return __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE) - tail > page->data_size / 2;
}

uint64_t cpu_probes_drain(struct cpu_probes *cpu, int64_t now,
			  void (*take)(void *, const struct probe_record *), void *context)
{
	const uint64_t tail = cpu->ring.page->data_tail, lost_before = cpu->lost;
	uint64_t counted_lost = 0;
	union perf_record record;
	struct probe_record sample;

	while (perf_event_peek(&cpu->ring, &record)) {
		if (parse_sample(cpu, &record, &sample)) {
			if (sample.at_ns > now)
				break;
			cpu->taken++;
			take(context, &sample);
		} else if (record.header.type == PERF_RECORD_LOST) {
			cpu->recorded_lost += record.words[2]; /* after the header and an id */
		}
		perf_event_consume(&cpu->ring, &record);
	}
	if (nearly_full(cpu->ring.page, tail))
		counted_lost = read_lost(cpu);
	cpu->lost = MAX(lost_before, MAX(counted_lost, cpu->recorded_lost));
	return cpu->lost - lost_before;
}
