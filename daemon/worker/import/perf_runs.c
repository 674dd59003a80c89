/* Each AUX record names one run by its place in a ring; AUXTRACE records hold bytes of that ring.
 * The two do not line up: a snapshot holds only the newest bytes, two snapshots may hold the same
 * ones, and a cut file lacks the last. So the AUX records are taken in order of time, and each
 * claims what the file holds of it beyond the bytes claimed already.
 */
#include "daemon/worker/import/perf_runs.h"

#include "common/base/units.h"
#include "daemon/worker/decode/follow/ocsd.h"
#include "daemon/worker/import/perf_layout.h"
#include "daemon/worker/import/perf_ring.h"

/* A CPU logs its start before it takes the sink, and another may empty the sink in between. */
#define START_MARGIN_NS NS_PER_MS

struct recorded_ring {
	int cpu, tid; /* one of the two is -1 */
	GArray *pieces;
	uint64_t claimed;	/* every byte before this is in a run, or was passed over */
	int64_t stopped_ns;	/* of its last AUX record */
	int64_t started_ns;	/* of its last start since then */
	enum raw_loss loss;	/* what its next run comes after */
	struct perf_place last; /* of its last run, if it has one */
	bool framed, has_records;
};

struct recorded_run {
	struct raw_run raw;
	struct perf_place place;
	const struct recorded_ring *ring;
	struct stretch bytes;
};

struct perf_runs {
	const struct perf_recording *recording;
	struct perf_layout *layout;
	GPtrArray *rings;
	GHashTable *rings_by_key;
	GArray *runs;
	GArray *starts;	     /* int64_t times, of all rings */
	GHashTable *emptied; /* the last struct aux_event with bytes, by the id of its sink */
	bool per_thread, has_frames;
	uint64_t kept, absent, unnamed;
	unsigned truncations;
};

static void ring_free(void *ring)
{
	g_array_unref(((struct recorded_ring *)ring)->pieces);
	g_free(ring);
}

static struct recorded_ring *find_ring(const struct perf_runs *plan, int cpu, int tid)
{
	if (plan->rings->len == 1 && (plan->per_thread || cpu < 0))
		return plan->rings->pdata[0];
	return g_hash_table_lookup(plan->rings_by_key,
				   GINT_TO_POINTER(plan->per_thread ? tid : cpu));
}

static void gather_rings(struct perf_runs *plan)
{
	const GArray *pieces = plan->recording->pieces;

	plan->per_thread = pieces->len && g_array_index(pieces, struct aux_piece, 0).cpu < 0;
	for (unsigned i = 0; i < pieces->len; i++) {
		const struct aux_piece *piece = &g_array_index(pieces, struct aux_piece, i);
		void *key = GINT_TO_POINTER(plan->per_thread ? piece->tid : piece->cpu);
		struct recorded_ring *ring = g_hash_table_lookup(plan->rings_by_key, key);

		if (!ring) {
			ring = g_new0(struct recorded_ring, 1);
			ring->cpu = plan->per_thread ? -1 : piece->cpu;
			ring->tid = plan->per_thread ? piece->tid : -1;
			ring->pieces = g_array_new(false, false, sizeof(*piece));
			ring->stopped_ns = ring->started_ns = NO_TIME;
			g_ptr_array_add(plan->rings, ring);
			g_hash_table_insert(plan->rings_by_key, key, ring);
		}
		g_array_append_vals(ring->pieces, piece, 1);
	}
	for (unsigned i = 0; i < plan->rings->len; i++)
		perf_ring_tidy(((struct recorded_ring *)plan->rings->pdata[i])->pieces);
}

static void add_run(struct perf_runs *plan, struct recorded_ring *ring, struct raw_run raw, int cpu,
		    struct stretch bytes)
{
	struct recorded_run run = { .raw = raw, .ring = ring, .bytes = bytes };

	run.place = ring->last = perf_layout_place(plan->layout, ring->framed, cpu, ring->tid);
	run.raw.loss = ring->loss;
	g_array_append_val(plan->runs, run);
	ring->loss = RAW_LOSS_NONE;
	plan->has_frames |= ring->framed;
	plan->kept += bytes.end - bytes.start;
}

static enum raw_loss loss_of_absent_bytes(const struct perf_runs *plan)
{
	return plan->recording->snapshots ? RAW_LOSS_OVERWRITTEN : RAW_LOSS_TRUNCATED;
}

/* Frames are counted from the start of the run. */
static struct stretch whole_frames(struct stretch held, uint64_t run_start)
{
	held.start += (run_start - held.start) % FRAME_SIZE;
	held.end -= (held.end - run_start) % FRAME_SIZE;
	return held;
}

/* A sink whose own buffer wrapped puts this in place of its oldest frame. */
static bool starts_with_barrier(const struct recorded_ring *ring, struct stretch held)
{
	static const uint32_t barrier[] = { 0x7fffffff, 0x7fffffff, 0x7fffffff, 0x7fffffff };

	return perf_ring_starts_with(ring->pieces, held, (const uint8_t *)barrier, sizeof(barrier));
}

/* A piece is filled up to 8 bytes, so it may seem to hold the start of the run after it. */
static bool is_file_padding(const struct recorded_ring *ring, struct stretch held,
			    struct stretch named)
{
	return held.end < named.end && held.end - held.start < sizeof(uint64_t) &&
	       perf_ring_is_padding(ring->pieces, held);
}

static void claim(struct perf_runs *plan, struct recorded_ring *ring, struct raw_run raw, int cpu,
		  struct stretch named)
{
	struct stretch rest = { MAX(named.start, ring->claimed), named.end }, held;
	uint64_t expected = rest.start;

	while (perf_ring_find(ring->pieces, rest, &held)) {
		rest.start = held.end;
		if (ring->framed)
			held = whole_frames(held, named.start);
		if (held.start >= held.end || is_file_padding(ring, held, named))
			continue;
		if (held.start > expected)
			ring->loss = loss_of_absent_bytes(plan);
		else if (ring->framed && starts_with_barrier(ring, held))
			ring->loss = RAW_LOSS_OVERWRITTEN;
		plan->absent += held.start - expected;
		add_run(plan, ring, raw, cpu, held);
		expected = held.end;
	}
	if (expected < named.end) {
		plan->absent += named.end - expected;
		ring->loss = loss_of_absent_bytes(plan);
	}
	ring->claimed = MAX(ring->claimed, named.end);
}

/* Frames begin with a trace id, and unframed trace with a sync packet. */
static bool looks_framed(const struct recorded_ring *ring, struct stretch held)
{
	static const uint8_t sync[12] = { [11] = 0x80 };

	return !perf_ring_starts_with(ring->pieces, held, sync, sizeof(sync));
}

/* Bytes that no AUX record names are padding or stale, unless such records are known to be gone. */
static void claim_unnamed(struct perf_runs *plan, struct recorded_ring *ring, uint64_t end,
			  int64_t until_ns)
{
	struct raw_run raw = { .tid = ring->tid,
			       .from_ns = ring->stopped_ns,
			       .until_ns = until_ns };
	struct stretch rest = { ring->claimed, end }, held;

	if (ring->has_records && !plan->recording->lost_records)
		return;
	for (; perf_ring_find(ring->pieces, rest, &held); rest.start = held.end) {
		struct stretch bytes = held;

		if (!ring->has_records && !ring->last.buffer)
			ring->framed = looks_framed(ring, held);
		if (ring->framed)
			bytes = whole_frames(held, 0);
		if (bytes.start >= bytes.end || perf_ring_is_padding(ring->pieces, bytes))
			continue;
		if (held.start > rest.start)
			ring->loss = loss_of_absent_bytes(plan);
		add_run(plan, ring, raw, ring->cpu, bytes);
		plan->unnamed += bytes.end - bytes.start;
		if (until_ns != NO_TIME)
			ring->loss = RAW_LOSS_TRUNCATED;
	}
}

static int64_t first_start_from(const struct perf_runs *plan, int64_t time)
{
	const int64_t *starts = (const int64_t *)plan->starts->data;
	unsigned low = 0, high = plan->starts->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (starts[middle] < time)
			low = middle + 1;
		else
			high = middle;
	}
	return low < plan->starts->len ? starts[low] : time;
}

/* The last CPU to stop collects what all CPUs sent to the sink since it was last emptied. */
static int64_t shared_run_start(struct perf_runs *plan, const struct recorded_ring *ring,
				const struct aux_event *event)
{
	const struct perf_unit *unit = perf_recording_unit(plan->recording, ring->cpu);
	int64_t emptied_ns = ring->stopped_ns;

	if (unit && unit->sink) {
		void *sink = GUINT_TO_POINTER(unit->sink);
		const struct aux_event *last = g_hash_table_lookup(plan->emptied, sink);

		g_hash_table_insert(plan->emptied, sink, (void *)event);
		if (last && ring->started_ns != NO_TIME)
			emptied_ns = MAX(emptied_ns, MIN(last->time, ring->started_ns));
	}
	if (ring->started_ns == NO_TIME || plan->recording->lost_records)
		return emptied_ns;
	if (emptied_ns == NO_TIME)
		return first_start_from(plan, NO_TIME);
	return MAX(emptied_ns, first_start_from(plan, emptied_ns - START_MARGIN_NS));
}

static struct stretch named_by(const struct perf_aux *aux)
{
	uint64_t offset = MIN(aux->offset, INT64_MAX), size = MIN(aux->size, INT64_MAX);

	if (aux->flags & PERF_AUX_FLAG_OVERWRITE)
		return (struct stretch){ offset - MIN(size, offset), offset };
	return (struct stretch){ offset, offset + size };
}

/* Threads that share a sink may each collect the other's trace. Context ids then know better. */
static int traced_thread(const struct perf_runs *plan, const struct recorded_ring *ring,
			 const struct aux_event *event)
{
	uint32_t configr =
		g_array_index(plan->recording->units, struct perf_unit, 0).registers.configr;

	if (!plan->per_thread ||
	    (ring->framed && plan->rings->len > 1 && configr & (CONFIGR_CONTEXT_ID | CONFIGR_VMID)))
		return -1;
	return event->tid > 0 ? event->tid : ring->tid;
}

static void take_bytes(struct perf_runs *plan, struct recorded_ring *ring,
		       const struct aux_event *event)
{
	struct stretch named = named_by(&event->aux);
	struct raw_run raw = { .until_ns = event->time };

	ring->framed = !(event->aux.flags & PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW);
	ring->has_records = true;
	claim_unnamed(plan, ring, named.start, event->time);
	raw.tid = traced_thread(plan, ring, event);
	raw.from_ns = ring->framed && !plan->per_thread ? shared_run_start(plan, ring, event)
							: MAX(ring->started_ns, ring->stopped_ns);
	/* A formatting sink that is too full keeps its newest bytes. */
	if (ring->framed && event->aux.flags & PERF_AUX_FLAG_TRUNCATED)
		ring->loss = RAW_LOSS_OVERWRITTEN;
	claim(plan, ring, raw, plan->per_thread ? event->cpu : ring->cpu, named);
	ring->stopped_ns = event->time;
	ring->started_ns = NO_TIME;
}

static void take_event(struct perf_runs *plan, const struct aux_event *event)
{
	struct recorded_ring *ring = find_ring(plan, event->cpu, event->tid);
	bool truncated = event->aux.flags & PERF_AUX_FLAG_TRUNCATED;

	if (event->is_start)
		g_array_append_vals(plan->starts, &event->time, 1);
	plan->truncations += truncated;
	if (!ring) {
		plan->absent += MIN(event->aux.size, INT64_MAX);
		return;
	}
	if (event->is_start)
		ring->started_ns = event->time;
	else if (event->aux.size)
		take_bytes(plan, ring, event);
	if (truncated)
		ring->loss = RAW_LOSS_TRUNCATED;
	else if (event->aux.flags & PERF_AUX_FLAG_COLLISION && ring->loss == RAW_LOSS_NONE)
		ring->loss = RAW_LOSS_WRAP;
}

/* An empty run carries a loss that no trace follows. */
static void finish_ring(struct perf_runs *plan, struct recorded_ring *ring)
{
	struct recorded_run run = { .ring = ring };

	claim_unnamed(plan, ring, UINT64_MAX, NO_TIME);
	if (plan->recording->file->lacks_records)
		ring->loss = RAW_LOSS_TRUNCATED;
	if (ring->loss != RAW_LOSS_TRUNCATED || !ring->last.buffer)
		return;
	run.place = ring->last;
	run.raw = (struct raw_run){
		.tid = ring->tid,
		.from_ns = ring->stopped_ns,
		.until_ns = ring->stopped_ns,
		.loss = ring->loss,
	};
	g_array_append_val(plan->runs, run);
}

static bool check(const struct perf_runs *plan, GError **error)
{
	const struct perf_recording *recording = plan->recording;

	if (!plan->kept && recording->file->damage)
		return fail(error, "it holds no trace: the file %s", recording->file->damage);
	if (!plan->kept && !plan->absent && plan->truncations)
		return fail(
			error,
			"it holds no trace: tracing failed to start, as it does when the sink is busy or an option is not supported");
	if (!plan->kept && !plan->absent)
		return fail(error, "it holds no trace: nothing ran that the event traces");
	if (plan->has_frames && recording->unknown_trace_ids)
		return fail(error, "its trace ids are in a newer form than this Backtrail knows");
	return true;
}

static void add_notes(const struct perf_runs *plan, GPtrArray *notes)
{
	const struct perf_recording *recording = plan->recording;

	if (!plan->kept && recording->snapshots)
		notes_add(
			notes,
			"the file holds no trace: no snapshot was taken. Send perf SIGUSR2, or record with -Se");
	else if (!plan->kept)
		notes_add(
			notes,
			"the file holds no trace: its AUX records name %s of data that is missing from the file, because the recorder did not save it",
			format_size(plan->absent).text);
	else if (plan->absent && !recording->snapshots)
		notes_add(notes, "AUX records name %s of trace that is missing from the file",
			  format_size(plan->absent).text);
	if (plan->unnamed)
		notes_add(
			notes,
			"%s of trace has no AUX record, so it is not known where it stops and starts",
			format_size(plan->unnamed).text);
	if (plan->truncations)
		notes_add(
			notes,
			"trace was lost %u %s because the sink was full or failed; a larger ring (perf record -m,SIZE) may help",
			plan->truncations, plan->truncations == 1 ? "time" : "times");
}

struct perf_runs *perf_runs_plan(const struct perf_recording *recording, GPtrArray *notes,
				 GError **error)
{
	AUTO(perf_runs) struct perf_runs *plan = g_new0(struct perf_runs, 1);

	plan->recording = recording;
	plan->layout = perf_layout_new(recording, notes);
	plan->rings = g_ptr_array_new_with_free_func(ring_free);
	plan->rings_by_key = g_hash_table_new(NULL, NULL);
	plan->runs = g_array_new(false, false, sizeof(struct recorded_run));
	plan->starts = g_array_new(false, false, sizeof(int64_t));
	plan->emptied = g_hash_table_new(NULL, NULL);
	gather_rings(plan);
	for (unsigned i = 0; i < recording->events->len; i++)
		take_event(plan, &g_array_index(recording->events, struct aux_event, i));
	for (unsigned i = 0; i < plan->rings->len; i++)
		finish_ring(plan, plan->rings->pdata[i]);
	if (!check(plan, error))
		return NULL;
	add_notes(plan, notes);
	return g_steal_pointer(&plan);
}

void perf_runs_free(struct perf_runs *runs)
{
	if (!runs)
		return;
	perf_layout_free(runs->layout);
	g_ptr_array_unref(runs->rings);
	g_hash_table_unref(runs->rings_by_key);
	g_array_unref(runs->runs);
	g_array_unref(runs->starts);
	g_hash_table_unref(runs->emptied);
	g_free(runs);
}

bool perf_runs_write(struct perf_runs *runs, const struct import_target *target, GError **error)
{
	AUTO(run_writer) struct run_writer *writer = run_writer_new(target, runs->kept);

	if (!perf_layout_write(runs->layout, target->raw, error))
		return false;
	for (unsigned i = 0; i < runs->runs->len; i++) {
		struct recorded_run *run = &g_array_index(runs->runs, struct recorded_run, i);

		run->raw.buffer = *run->place.buffer;
		run->raw.unit = *run->place.unit;
		run_writer_begin(writer, &run->raw);
		if (!perf_ring_copy(run->ring->pieces, run->bytes, writer, error) ||
		    !run_writer_end(writer, error))
			return false;
	}
	return true;
}
