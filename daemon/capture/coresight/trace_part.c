#include "daemon/capture/coresight/trace_part.h"

#include "common/perf/perf_event.h"

/* Saving competes with the work that is being recorded. */
#define COMPRESSION_THREADS(cpus) CLAMP((cpus) / 8, 1, 8)

static void buffer_free(void *data)
{
	struct trace_buffer *buffer = data;

	g_free(buffer->sink);
	g_array_unref(buffer->units);
	g_array_unref(buffer->pauses);
	g_array_unref(buffer->runs);
	g_free(buffer);
}

struct trace_buffer *trace_part_add_buffer(struct trace_part *trace, const char *sink,
					   enum raw_framing framing)
{
	struct trace_buffer *buffer = g_new(struct trace_buffer, 1);

	*buffer = (struct trace_buffer){
		.sink = g_strdup(sink),
		.framing = framing,
		.units = g_array_new(false, false, sizeof(struct raw_unit)),
		.pauses = g_array_new(false, false, sizeof(struct raw_pause)),
		.runs = g_array_new(false, false, sizeof(struct ring_run)),
	};
	g_ptr_array_add(trace->buffers, buffer);
	return buffer;
}

size_t trace_part_claim(struct trace_part *trace, size_t size)
{
	const size_t at = __atomic_fetch_add(&trace->part.used, size, __ATOMIC_RELAXED);

	g_assert(at + size <= trace->part.memory->size);
	return at;
}

void trace_part_add_run(struct trace_part *trace, struct trace_buffer *buffer, struct ring_run run,
			const uint8_t *ring, size_t ring_size)
{
	const size_t size = run.end - run.start;
	size_t at;

	if (!trace->part.memory)
		return;
	g_assert(size <= ring_size);
	at = trace_part_claim(trace, size);
	copy_from_ring(trace->part.memory->bytes + at, ring, ring_size, run.start, size);
	run.start = at;
	run.end = at + size;
	g_array_append_val(buffer->runs, run);
}

static bool write_buffer(const struct trace_part *trace, const struct trace_buffer *buffer,
			 sqlite3 *raw, GError **error)
{
	int64_t id = buffer->framing == RAW_SPE
			     ? raw_add_spe_unit(raw, &buffer->spe, error)
			     : raw_add_buffer(raw, buffer->sink, buffer->framing, error);
	int64_t unit_id = 0;
	unsigned cpus = g_get_num_processors();

	if (!id)
		return false;
	for (unsigned i = 0; i < buffer->units->len; i++) {
		struct raw_unit unit = g_array_index(buffer->units, struct raw_unit, i);

		unit.buffer = id;
		unit_id = raw_add_unit(raw, &unit, error);
		if (!unit_id)
			return false;
	}
	for (unsigned i = 0; i < buffer->pauses->len; i++)
		if (!raw_add_pause(raw, &g_array_index(buffer->pauses, struct raw_pause, i), error))
			return false;
	for (unsigned i = 0; i < buffer->runs->len; i++) {
		const struct ring_run *run = &g_array_index(buffer->runs, struct ring_run, i);
		const struct raw_run row = {
			.buffer = id,
			.unit = buffer->framing == RAW_UNFRAMED ? unit_id : 0,
			.tid = -1,
			.from_ns = run->from_ns,
			.until_ns = run->until_ns,
			.loss = run->loss,
		};

		if (!raw_add_run(raw, &row, trace->part.memory->bytes + run->start,
				 run->end - run->start, COMPRESSION_THREADS(cpus), error))
			return false;
	}
	return true;
}

static bool write_part(const struct snapshot_part *part, sqlite3 *raw, GError **error)
{
	const struct trace_part *trace = (const struct trace_part *)part;

	for (unsigned i = 0; i < trace->buffers->len; i++)
		if (!write_buffer(trace, trace->buffers->pdata[i], raw, error))
			return false;
	return !trace->scope || raw_add_scope(raw, trace->scope, trace->has_kernel, error);
}

static void clear_part(struct snapshot_part *part)
{
	g_ptr_array_unref(((struct trace_part *)part)->buffers);
	g_free(((struct trace_part *)part)->scope);
}

struct trace_part *trace_part_new(struct snapshot *snapshot, struct snapshot_memory *reserve)
{
	struct trace_part *trace = g_new(struct trace_part, 1);

	*trace = (struct trace_part){ { .write = write_part, .clear = clear_part },
				      .buffers = g_ptr_array_new_with_free_func(buffer_free) };
	snapshot_add_part(snapshot, &trace->part, reserve);
	return trace;
}
