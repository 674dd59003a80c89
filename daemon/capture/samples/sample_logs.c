#include "daemon/capture/samples/sample_logs.h"

/* A ring is looked at so many times while it fills, and is read once it is full by one such part.
 */
#define LOOKS_PER_RING 4
#define SHORTEST_PERIOD_NS (2 * NS_PER_MS)

struct cpu_log {
	int cpu;
	const char *event;
	struct stack_ring ring; /* not mapped once it has ended */
	uint64_t read_head;
	int64_t read_until_ns;
	struct chunk_log log;
};

struct sample_logs {
	struct capture_setup setup;
	size_t log_size;
	int64_t period_ns;
	struct timer timer;
	GPtrArray *cpus; /* of struct cpu_log, by number; NULL for those never sampled */

	/* For other threads to read. */
	_Atomic size_t size;
	_Atomic int64_t reach_ns[CPU_SETSIZE];
};

/* What one of the functions was given. */
struct logs_job {
	struct sample_logs *logs;
	int cpu;
	const char *event;
	struct stack_ring ring;
	int64_t at_ns;
	GArray *shared;
};

static void cpu_log_free(void *data)
{
	struct cpu_log *cpu = data;

	if (!cpu)
		return;
	perf_event_close(&cpu->ring.event);
	chunk_log_clear(&cpu->log);
	g_free(cpu);
}

/* The whole records in @bytes, which has the newest first. */
static GPtrArray *list_records(const GByteArray *bytes)
{
	GPtrArray *records = g_ptr_array_new();

	for (size_t at = 0; bytes->len - at >= sizeof(struct perf_event_header);) {
		struct perf_event_header *header = (void *)(bytes->data + at);

		if (!header->size || header->size > bytes->len - at)
			break;
		g_ptr_array_add(records, header);
		at += header->size;
	}
	return records;
}

static void read_ring(struct cpu_log *cpu, int64_t until_ns)
{
	bool lost_some;
	g_autoptr(GByteArray) bytes = stack_ring_read(&cpu->ring, &cpu->read_head, &lost_some);
	g_autoptr(GPtrArray) records = list_records(bytes);
	g_autoptr(GByteArray) stored = g_byte_array_new();
	const unsigned max_frames = records->len ? kernel_max_frames() : 0;
	struct packed_chunk chunk = { .from_ns = lost_some ? until_ns : cpu->read_until_ns };

	for (unsigned i = records->len; i-- > 0;) {
		const struct stack_record *record = records->pdata[i];

		chunk.throttles += record->header.type == PERF_RECORD_THROTTLE;
		if (record->header.type != PERF_RECORD_SAMPLE)
			continue;
		chunk.from_ns = MIN(chunk.from_ns, record->at_ns);
		if (stored->len + sizeof(struct stored_sample) + record->header.size >
		    RAW_CHUNK_SIZE) {
			chunk.until_ns = record->at_ns;
			chunk_log_add(&cpu->log, &chunk, stored);
			chunk = (struct packed_chunk){ .from_ns = record->at_ns };
		}
		if (record->tid)
			stack_record_store(record, max_frames, stored);
	}
	cpu->read_until_ns = chunk.until_ns = until_ns;
	chunk_log_add(&cpu->log, &chunk, stored);
}

static bool is_due(const struct cpu_log *cpu, int64_t now)
{
	return now - cpu->read_until_ns >= LONGEST_CHUNK_NS ||
	       stack_ring_unread(&cpu->ring, cpu->read_head) >=
		       cpu->ring.event.page->data_size / LOOKS_PER_RING;
}

static int64_t unbroken_since(const struct cpu_log *cpu)
{
	int64_t from_ns = cpu->read_until_ns;

	for (const GList *link = cpu->log.chunks.tail; link; link = link->prev) {
		const struct packed_chunk *chunk = link->data;

		if (chunk->until_ns < from_ns)
			break;
		from_ns = chunk->from_ns;
	}
	return from_ns;
}

static void read_rings(struct sample_logs *logs, bool all)
{
	size_t size = 0;

	for (unsigned i = 0; i < logs->cpus->len; i++) {
		struct cpu_log *cpu = logs->cpus->pdata[i];
		const int64_t now = logs->setup.now(logs->setup.clock);

		if (!cpu)
			continue;
		if (cpu->ring.event.page && (all || is_due(cpu, now)))
			read_ring(cpu, now);
		chunk_log_expire(&cpu->log, now);
		logs->reach_ns[i] = unbroken_since(cpu);
		size += cpu->log.size;
	}
	logs->size = size;
	timer_set(&logs->timer, logs->cpus->len ? now_ns() + logs->period_ns : TIME_MAX);
}

static void read_due_rings(void *logs)
{
	read_rings(logs, false);
}

static void send_job(job_fn *work, struct logs_job job)
{
	thread_run(packer_thread(), work, g_free, g_memdup2(&job, sizeof(job)));
}

static void add_ring(void *context)
{
	const struct logs_job *job = context;
	struct sample_logs *logs = job->logs;
	struct cpu_log *cpu;

	g_ptr_array_set_size(logs->cpus, MAX((int)logs->cpus->len, job->cpu + 1));
	cpu = logs->cpus->pdata[job->cpu] ?: g_new0(struct cpu_log, 1);
	*cpu = (struct cpu_log){ job->cpu, job->event, job->ring, .read_until_ns = job->at_ns,
				 .log = cpu->log };
	cpu->log.max_size = logs->log_size;
	logs->cpus->pdata[job->cpu] = cpu;
	logs->reach_ns[job->cpu] = job->at_ns;
	timer_set(&logs->timer, now_ns() + logs->period_ns);
}

void sample_logs_add_ring(struct sample_logs *logs, int cpu, const char *event,
			  struct stack_ring ring, int64_t from_ns)
{
	send_job(add_ring, (struct logs_job){ logs, cpu, event, ring, .at_ns = from_ns });
}

static void end_ring(void *context)
{
	const struct logs_job *job = context;
	struct cpu_log *cpu = job->logs->cpus->pdata[job->cpu];

	read_ring(cpu, MAX(job->at_ns, cpu->read_until_ns));
	perf_event_close(&cpu->ring.event);
}

void sample_logs_end_ring(struct sample_logs *logs, int cpu, int64_t until_ns)
{
	send_job(end_ring, (struct logs_job){ logs, cpu, .at_ns = until_ns });
}

static void clear(void *context)
{
	struct sample_logs *logs = context;

	g_ptr_array_set_size(logs->cpus, 0);
	logs->size = 0;
}

void sample_logs_clear(struct sample_logs *logs)
{
	thread_run(packer_thread(), clear, NULL, logs);
}

static void share(void *context)
{
	const struct logs_job *job = context;

	read_rings(job->logs, true);
	for (unsigned i = 0; i < job->logs->cpus->len; i++) {
		const struct cpu_log *cpu = job->logs->cpus->pdata[i];

		if (cpu)
			g_array_append_vals(job->shared,
					    &(struct cpu_samples){ cpu->cpu, cpu->event,
								   chunk_log_share(&cpu->log) },
					    1);
	}
}

static void cpu_samples_clear(void *samples)
{
	g_ptr_array_unref(((struct cpu_samples *)samples)->chunks);
}

GArray *sample_logs_share(struct sample_logs *logs)
{
	GArray *shared = g_array_new(false, false, sizeof(struct cpu_samples));

	g_array_set_clear_func(shared, cpu_samples_clear);
	send_job(share, (struct logs_job){ logs, .shared = shared });
	return shared;
}

int64_t sample_logs_reach(const struct sample_logs *logs, int cpu)
{
	return logs->reach_ns[cpu] ?: NO_TIME;
}

size_t sample_logs_size(const struct sample_logs *logs)
{
	return logs->size;
}

static void watch_timer(void *logs)
{
	watch_start(&((struct sample_logs *)logs)->timer.watch, packer_thread());
}

struct sample_logs *sample_logs_new(const struct capture_setup *setup, struct sample_memory memory,
				    GError **error)
{
	const int64_t ring_ns =
		(int64_t)(memory.ring / USUAL_SAMPLE_SIZE) * NS_PER_S / setup->config.frequency;
	struct sample_logs *logs = g_new0(struct sample_logs, 1);

	if (!timer_open(&logs->timer, read_due_rings, logs, error)) {
		g_free(logs);
		return NULL;
	}
	logs->setup = *setup;
	logs->log_size = memory.log;
	logs->period_ns = CLAMP(ring_ns / LOOKS_PER_RING, SHORTEST_PERIOD_NS, LONGEST_CHUNK_NS);
	logs->cpus = g_ptr_array_new_with_free_func(cpu_log_free);
	thread_run(packer_thread(), watch_timer, NULL, logs);
	return logs;
}

static void release(void *context)
{
	struct sample_logs *logs = context;

	timer_close(&logs->timer);
	g_ptr_array_unref(logs->cpus);
}

void sample_logs_free(struct sample_logs *logs)
{
	if (logs)
		thread_run(packer_thread(), release, g_free, logs);
}
