#include "daemon/capture/spe/spe_ring.h"

#include <errno.h>
#include <sys/epoll.h>

static int64_t spe_now(const struct spe_ring *ring)
{
	return ring->setup->now(ring->setup->clock);
}

static void give_up(struct spe_ring *ring, enum ring_state state, const char *problem)
{
	aux_ring_close(&ring->aux);
	aux_ring_mark_failed(&ring->aux, state, problem);
}

static void start(struct spe_ring *ring)
{
	ring->stopped_ns = NO_TIME;
	ring->is_halted = false;
	if (aux_ring_enable(&ring->aux))
		ring->aux.state = RING_RECORDING;
	else
		give_up(ring, RING_FAILED, "SPE did not start: another tool may hold it");
}

static bool holds_break(const struct spe_ring *ring)
{
	return ring->written_at_break && ring->written - ring->written_at_break < ring->aux.size;
}

/* Only the last break is remembered, so what came before the one before it is given up. */
static void note_loss(struct spe_ring *ring, const struct aux_record *record)
{
	ring->kept_from = holds_break(ring) ? ring->written_at_break : ring->kept_from;
	ring->break_offset = record->offset;
	ring->written_at_break = ring->written;
	ring->is_halted = true;
	ring->unit.losses++;
	ring->losses++;
}

/* The driver sees a collision only at an interrupt, and then reports it once. */
static void take_aux_record(struct spe_ring *ring, struct aux_record record)
{
	const size_t half = ring->aux.size / 2;

	if ((ring->written + record.size) / half != ring->written / half) {
		ring->half_ns[0] = ring->half_ns[1];
		ring->half_ns[1] = (int64_t)record.time;
	}
	ring->written += record.size;
	if (record.flags & PERF_AUX_FLAG_COLLISION) {
		ring->unit.collisions++;
		ring->collisions++;
	}
	if (record.flags & PERF_AUX_FLAG_TRUNCATED)
		note_loss(ring, &record);
}

/* After lost records of the kernel's, the ring may have wrapped unseen, and may have halted. */
static void drain(struct spe_ring *ring)
{
	union perf_record record;

	while (perf_event_peek(&ring->aux.event, &record)) {
		if (record.header.type == PERF_RECORD_AUX) {
			take_aux_record(ring, aux_record_of(&record));
		} else if (record.header.type == PERF_RECORD_LOST) {
			ring->may_have_wrapped = true;
			ring->is_halted = true;
		}
		perf_event_consume(&ring->aux.event, &record);
	}
}

static void stop(struct spe_ring *ring)
{
	aux_ring_disable(&ring->aux);
	ring->stopped_ns = spe_now(ring);
	drain(ring);
}

/* A halted event may still look enabled, and then ignores a plain enable. */
void spe_ring_service(struct spe_ring *ring)
{
	if (ring->aux.state != RING_RECORDING)
		return;
	drain(ring);
	if (!ring->is_halted)
		return;
	stop(ring);
	start(ring);
}

static void ring_ready(void *ring, uint32_t events)
{
	if (events & EPOLLHUP)
		give_up(ring, RING_FAILED, "the kernel has ended the event");
	else
		spe_ring_service(ring);
}

void spe_ring_open(struct spe_ring *ring, size_t size, const struct scope_place *scope)
{
	const struct aux_request request = {
		.attr = ring->attr,
		.target = { scope->fd, ring->unit.cpu, scope->fd >= 0 },
		.scope = scope->path,
		.sink = "SPE",
		.size = size,
		.thread = ring->setup->thread,
		.ready = ring_ready,
		.context = ring,
	};
	g_autoptr(GError) error = NULL;

	aux_ring_close(&ring->aux);
	ring->written = ring->written_at_break = ring->kept_from = 0;
	ring->unit.collisions = ring->unit.losses = 0;
	ring->may_have_wrapped = false;
	ring->opened_ns = ring->half_ns[0] = ring->half_ns[1] = spe_now(ring);
	if (aux_ring_open(&ring->aux, &request, &error))
		start(ring);
	else if (error->code == EBUSY)
		give_up(ring, RING_BUSY, "SPE is busy: another tool, such as perf, holds it");
	else if (error->code == EOPNOTSUPP)
		give_up(ring, RING_FAILED,
			"this CPU's SPE lacks a filter that capture.spe asks for");
	else
		give_up(ring, RING_FAILED, error->message);
}

void spe_ring_set_offline(struct spe_ring *ring)
{
	if (ring->aux.state == RING_RECORDING)
		stop(ring);
	ring->aux.state = RING_OFFLINE;
}

/* Positions count on from an offset, and the copy takes them modulo the ring's size. */
static void add_run(struct spe_ring *ring, uint64_t start, uint64_t end, enum raw_loss loss)
{
	trace_part_add_run(ring->part, ring->buffer,
			   (struct ring_run){ start, end, ring->opened_ns, ring->stopped_ns, loss },
			   ring->aux.bytes, ring->aux.size);
}

/* The oldest bytes of a ring that has wrapped begin within a record; decode finds the first whole
 * one. Padding is not counted as written, so `kept_from` errs towards newer bytes.
 */
static void copy_runs(struct spe_ring *ring)
{
	const size_t size = ring->aux.size;
	const uint64_t offset = MIN(aux_ring_head(&ring->aux), size), head = size + offset;
	const bool is_whole =
		!ring->may_have_wrapped && ring->written <= offset && !ring->kept_from;
	const uint64_t kept = is_whole		? offset
			      : ring->kept_from ? MIN(ring->written - ring->kept_from, size)
						: size;
	const uint64_t since_break = holds_break(ring) ? (head - ring->break_offset) % size : 0;
	const uint64_t cut = head - (since_break < kept ? since_break : 0);

	add_run(ring, head - kept, cut, is_whole ? RAW_LOSS_NONE : RAW_LOSS_OVERWRITTEN);
	if (cut < head)
		add_run(ring, cut, head, RAW_LOSS_TRUNCATED);
}

void spe_ring_collect(struct spe_ring *ring)
{
	const bool was_recording = ring->aux.state == RING_RECORDING;

	if (was_recording)
		stop(ring);
	ring->buffer->spe = ring->unit;
	if (!aux_ring_read_clock(&ring->aux, &ring->buffer->spe.clock))
		ring->buffer->spe.clock = (struct raw_clock){ 0 };
	copy_runs(ring);
	if (was_recording)
		start(ring);
}

int64_t spe_ring_reach(const struct spe_ring *ring)
{
	return spe_now(ring) - ring->half_ns[0];
}
