#include "daemon/capture/coresight/ring.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define RUNS_IN_LOG 128
/* Under a scope an ETR's trace comes in runs as short as a turn on a CPU. */
#define BYTES_PER_SHORT_RUN 256
#define MAX_RECENT_RESTARTS 200

int64_t ring_now(const struct ring *ring)
{
	return ring->setup->now(ring->setup->clock);
}

static bool is_writable(const struct ring *ring)
{
	return ring->source->strategy == STRATEGY_TRBE_WRITABLE;
}

void ring_init(struct ring *ring, const struct ring_setup *setup, const struct trace_source *source)
{
	*ring = (struct ring){ .setup = setup, .source = source, .aux.event.fd = -1 };
}

void ring_close(struct ring *ring)
{
	ring_disable(ring);
	pauses_close(&ring->pauses);
	ring->is_lent = ring->was_silent = ring->lacked_memory = false;
	run_log_reset(&ring->log, 0);
	aux_ring_close(&ring->aux);
}

void ring_fail(struct ring *ring, enum ring_state state, const char *problem)
{
	g_autofree char *copy = g_strdup(problem);

	ring_close(ring);
	aux_ring_mark_failed(&ring->aux, state, copy);
}

static void ring_ready(void *ring, uint32_t events)
{
	if (events & EPOLLHUP)
		ring_fail(ring, RING_FAILED, "the kernel has ended the event");
	else
		ring_service(ring);
}

static struct perf_target target_of(const struct ring *ring)
{
	return (struct perf_target){ ring->setup->scope.fd, ring->source->cpu,
				     ring->setup->is_scoped };
}

static unsigned runs_in_log(const struct ring *ring)
{
	if (ring->setup->is_scoped && ring->source->strategy == STRATEGY_ETR)
		return (unsigned)MAX(ring->aux.size / BYTES_PER_SHORT_RUN, RUNS_IN_LOG);
	return RUNS_IN_LOG;
}

enum open_result ring_open(struct ring *ring, size_t size)
{
	const struct aux_request request = {
		.attr = { .type = ring->setup->pmu_type,
			  .config = ring->source->config[0],
			  .config1 = ring->source->config[1],
			  .config2 = ring->source->config[2],
			  .sample_period = 1,
			  .exclude_kernel = !ring->setup->kernel,
			  .exclude_guest = !ring->setup->guests },
		.target = target_of(ring),
		.scope = ring->setup->scope.path,
		.sink = ring->source->sink,
		.size = size,
		.is_writable = is_writable(ring),
		.thread = ring->setup->thread,
		.ready = ring_ready,
		.context = ring,
	};
	g_autoptr(GError) error = NULL;

	ring_close(ring);
	if (!aux_ring_open(&ring->aux, &request, &error)) {
		if (error->code == EBUSY)
			ring_fail(
				ring, RING_BUSY,
				"the trace hardware is busy: another tool, such as perf, holds it");
		else
			ring_fail(ring, RING_FAILED, error->message);
		ring->lacked_memory = error->code == ENOMEM;
		return error->code == ENOMEM || error->code == EPERM ? OPEN_TOO_LARGE : OPEN_FAILED;
	}
	ring->trace_id = 0x10 + 2 * ring->source->cpu;
	ring->has_reported_id = false;
	run_log_reset(&ring->log, runs_in_log(ring));
	ring->valid_from = 0;
	pauses_open(&ring->pauses, ring->aux.event.fd, target_of(ring));
	pauses_follow(&ring->pauses, ring->setup->pause_plans);
	return OPEN_DONE;
}

static void note_halt(struct ring *ring)
{
	ring->halted = true;
	ring->log.loss = RAW_LOSS_TRUNCATED;
	ring->log.goes_on = false;
}

static void take_aux_record(struct ring *ring, struct aux_record aux)
{
	uint64_t start = aux.offset - (aux.flags & PERF_AUX_FLAG_OVERWRITE ? aux.size : 0);
	bool truncated = aux.flags & PERF_AUX_FLAG_TRUNCATED;

	/* When a CPU goes offline or into deep idle its TRBE is reset, and the last run's size is
	 * nonsense. Without it, nothing tells which of the ring's bytes are new.
	 */
	if (ring->source->strategy != STRATEGY_ETR && aux.size > ring->aux.size) {
		run_log_reset(&ring->log, ring->log.room);
		ring->logged_runs = 0;
		ring->halted = ring->was_silent = true;
		return;
	}
	if (aux.size) {
		run_log_add(&ring->log, start, start + aux.size, (int64_t)aux.time, RAW_LOSS_WRAP);
		ring->filled_ns = aux.flags & PERF_AUX_FLAG_COLLISION ? (int64_t)aux.time : NO_TIME;
		/* The scope's threads have left the CPU. Only padding comes before their next turn.
		 */
		ring->log.goes_on = (ring->setup->is_scoped || ring->is_regrouping) &&
				    ring->source->strategy != STRATEGY_ETR &&
				    !(aux.flags & PERF_AUX_FLAG_COLLISION);
	}
	if (!truncated)
		return;
	note_halt(ring);
	/* After a fault the bytes from the head to the ring's end may have been written over. */
	if (!is_writable(ring))
		ring->valid_from = MAX(ring->valid_from, start - start % ring->aux.size);
}

static void take_record(struct ring *ring, const union perf_record *record)
{
	switch (record->header.type) {
	case PERF_RECORD_AUX:
		take_aux_record(ring, aux_record_of(record));
		break;
	case PERF_RECORD_AUX_OUTPUT_HW_ID:
		if (record->words[1] >> 60 == 0) {
			ring->trace_id = (int)(record->words[1] & 0x7f);
			ring->has_reported_id = true;
		}
		break;
	case PERF_RECORD_SAMPLE:
		pauses_take_sample(&ring->pauses, record);
		break;
	case PERF_RECORD_LOST:
		/* Bytes without a record are left out, and one of the records may have been a halt.
		 */
		note_halt(ring);
		pauses_note_loss(&ring->pauses, ring->log.from_ns);
		break;
	default:
		break;
	}
}

/* On a writable ring, giving all the bytes back leaves them in place until they are written over.
 */
static void drain(struct ring *ring)
{
	struct perf_event_mmap_page *page = ring->aux.event.page;
	union perf_record record;
	uint64_t head;

	while (perf_event_peek(&ring->aux.event, &record)) {
		take_record(ring, &record);
		perf_event_consume(&ring->aux.event, &record);
	}
	if (!is_writable(ring))
		return;
	head = aux_ring_head(&ring->aux);
	/* With no room at all, the driver stops without a record. */
	if (head - page->aux_tail >= ring->aux.size - 1)
		ring->halted = true;
	__atomic_store_n(&page->aux_tail, head, __ATOMIC_RELEASE);
}

/* The event's time stands still while it waits for a restart, or while its scope is idle. */
bool ring_is_alive(struct ring *ring)
{
	return aux_ring_is_alive(&ring->aux,
				 ring->setup->is_scoped || ring->is_lent || ring->halted);
}

/* Under a scope the id is reported only once the scope has run on that CPU. */
static bool lacks_trace_id(const struct ring *ring)
{
	return ring->source->strategy == STRATEGY_ETR && ring->trace_id > MAX_TRACE_ID &&
	       !(ring->setup->is_scoped && ring->setup->reports_trace_ids);
}

/* The driver leaves out thread ids unless the task on the CPU is in the root PID namespace, so the
 * event is enabled from there.
 */
bool ring_start(struct ring *ring)
{
	thread_visit(ring->source->cpu);
	ring->halted = false;
	ring->logged_runs = ring->log.count;
	ring->loss_before_start = ring->log.loss;
	ring->started_head = aux_ring_head(&ring->aux);
	ring->started_ns = ring->log.from_ns = ring_now(ring);
	ring->stopped_ns = ring->filled_ns = NO_TIME;
	pauses_tend(&ring->pauses);
	if (!aux_ring_enable(&ring->aux)) {
		ring_fail(
			ring, RING_FAILED,
			"tracing did not start: another tool may hold the trace unit or the sink, through perf or sysfs");
		return false;
	}
	ring->was_started_elsewhere =
		!ring->setup->is_scoped && sched_getcpu() != ring->source->cpu;
	drain(ring);
	if (ring->halted && ring->log.count == ring->logged_runs) {
		ring_fail(ring, RING_FAILED, "tracing stopped as soon as it was started");
		return false;
	}
	if (lacks_trace_id(ring)) {
		ring_fail(
			ring, RING_FAILED,
			"before Linux 6.3 only CPUs 0 to 47 have a trace id that an ETR can carry");
		ring->aux.retry_at = TIME_MAX;
		return false;
	}
	ring->aux.state = RING_RECORDING;
	if (ring->halted)
		ring->setup->halted(ring->setup->context);
	return true;
}

void ring_disable(struct ring *ring)
{
	if (ring->aux.state != RING_RECORDING || ring->stopped_ns != NO_TIME)
		return;
	ring->stopped_ns = ring_now(ring);
	aux_ring_disable(&ring->aux);
}

/* The thread that started it ran on its CPU, so a TRBE that works has written something. */
static bool is_silent(const struct ring *ring)
{
	return ring->aux.state == RING_RECORDING && !ring->halted &&
	       ring->log.count == ring->logged_runs && ring->source->strategy != STRATEGY_ETR &&
	       !ring->setup->is_scoped && !ring->was_started_elsewhere &&
	       !pauses_is_paused(&ring->pauses);
}

/* A TRBE stops at its limit until its interrupt is taken, which the freeze may have come before. */
static void note_lost_end(struct ring *ring)
{
	if (ring->stopped_ns == NO_TIME || ring->filled_ns < ring->stopped_ns)
		return;
	ring->log.loss = RAW_LOSS_TRUNCATED;
	run_log_add(&ring->log, aux_ring_head(&ring->aux), aux_ring_head(&ring->aux),
		    ring->filled_ns, RAW_LOSS_TRUNCATED);
	ring->filled_ns = NO_TIME;
}

void ring_settle(struct ring *ring, enum raw_loss loss)
{
	ring->was_silent = false;
	drain(ring);
	note_lost_end(ring);
	if (is_silent(ring))
		ring->halted = ring->was_silent = true;
	ring->restarts += ring->halted;
	/* A CPU that the scope has left, or one that is not its ETR's last, has no record. But it
	 * was watched until now.
	 */
	if (ring->aux.state == RING_RECORDING && !ring->halted &&
	    (ring->log.count == ring->logged_runs ||
	     (ring->setup->is_scoped && ring->log.from_ns < ring->stopped_ns)))
		run_log_add(&ring->log, aux_ring_head(&ring->aux), aux_ring_head(&ring->aux),
			    ring->stopped_ns, loss);
	ring->log.loss = ring->halted ? RAW_LOSS_TRUNCATED : loss;
	ring->log.goes_on = false;
}

bool ring_needs_restart(const struct ring *ring)
{
	return ring->halted && ring->aux.state == RING_RECORDING && !ring->is_lent;
}

/* A halted event may still look enabled, and then ignores a plain enable. */
void ring_restart(struct ring *ring)
{
	if (++ring->recent_restarts > MAX_RECENT_RESTARTS) {
		ring_fail(ring, RING_FAILED, "the sink keeps stopping");
		return;
	}
	ring_disable(ring);
	ring_settle(ring, RAW_LOSS_TRUNCATED);
	ring_start(ring);
	thread_visit(-1);
}

void ring_service(struct ring *ring)
{
	drain(ring);
	if (ring_needs_restart(ring))
		ring->setup->halted(ring->setup->context);
	if (pauses_is_paused(&ring->pauses) && pauses_need_tending(&ring->pauses))
		ring->setup->paused(ring->setup->context);
}

/* The kernel schedules a member of the group that is enabled only when the leader next starts. */
static void begin_regrouping(struct ring *ring)
{
	if (ring->aux.state != RING_RECORDING)
		return;
	thread_visit(ring->source->cpu);
	drain(ring);
	aux_ring_disable(&ring->aux);
	ring->is_regrouping = true;
	drain(ring);
	ring->is_regrouping = false;
}

static void end_regrouping(struct ring *ring)
{
	if (ring->aux.state == RING_RECORDING && !ring->halted)
		ioctl(ring->aux.event.fd, PERF_EVENT_IOC_ENABLE, 0);
	ring_service(ring);
}

void ring_follow_plans(struct ring *ring)
{
	if (!ring->pauses.pausers)
		return;
	begin_regrouping(ring);
	pauses_follow(&ring->pauses, ring->setup->pause_plans);
	pauses_tend(&ring->pauses);
	end_regrouping(ring);
}

void ring_tend_pauses(struct ring *ring)
{
	if (ring->aux.state == RING_RECORDING && pauses_need_tending(&ring->pauses))
		ring_follow_plans(ring);
}

bool ring_skip_worker(struct ring *ring, const struct worker_stay *stay)
{
	bool skips;

	if (!ring->pauses.pausers)
		return false;
	begin_regrouping(ring);
	skips = pauses_skip_worker(&ring->pauses, stay);
	end_regrouping(ring);
	return skips;
}

void ring_set_lent(struct ring *ring, bool is_lent)
{
	if (ring->aux.state != RING_RECORDING || ring->is_lent == is_lent)
		return;
	ring->is_lent = is_lent;
	if (is_lent) {
		thread_visit(ring->source->cpu);
		ring_disable(ring);
		pauses_begin(&ring->pauses, ring->stopped_ns, -1);
	} else if (ring_start(ring)) {
		pauses_end(&ring->pauses, ring_now(ring));
	}
}

/* The CPUs that need a writable ring may also write into the page after their limit. */
uint64_t ring_oldest(const struct ring *ring)
{
	uint64_t kept = ring->aux.size - (is_writable(ring) ? page_size() : 0),
		 head = aux_ring_head(&ring->aux);

	return MAX(ring->valid_from, head - MIN(head, kept));
}

void ring_copy(struct ring *ring, struct trace_part *trace, struct trace_buffer *buffer)
{
	const uint64_t oldest = ring_oldest(ring);

	for (uint64_t i = run_log_first(&ring->log, oldest); i < ring->log.count; i++)
		trace_part_add_run(trace, buffer, run_log_get(&ring->log, i, oldest),
				   ring->aux.bytes, ring->aux.size);
}

struct raw_unit ring_unit(const struct ring *ring)
{
	struct raw_unit unit = ring->source->unit;

	/* A TRBE's trace carries no id, but the decoder wants a valid one. */
	unit.trace_id = ring->trace_id > MAX_TRACE_ID ? 0x10 : ring->trace_id;
	return unit;
}

/* The head is published only when a run ends. Once the ring has wrapped, the run in progress is
 * taken to eat the oldest bytes as fast as they were written.
 */
struct reach ring_reach(const struct ring *ring)
{
	const struct run_log *log = &ring->log;
	const uint64_t oldest = ring_oldest(ring), first = run_log_first(log, oldest);
	const int64_t current =
		ring->aux.state == RING_RECORDING ? ring_now(ring) - log->from_ns : 0;
	const bool is_full = aux_ring_head(&ring->aux) >= ring->aux.size;
	int64_t ended = 0;

	if (first < log->count) {
		const struct ring_run whole = run_log_get(log, first, 0);
		const double left = whole.start < oldest ? (double)(whole.end - oldest) /
								   (double)(whole.end - whole.start)
							 : 1;

		ended = run_log_get(log, log->count - 1, oldest).until_ns - whole.until_ns +
			(int64_t)(left * (double)(whole.until_ns - whole.from_ns));
	}
	/* A scope that has left the CPU is eating nothing. */
	return (struct reach){ is_full && !log->goes_on ? MAX(ended, current) : ended + current,
			       is_full };
}
