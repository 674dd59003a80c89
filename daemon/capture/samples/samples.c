#include "daemon/capture/samples/samples.h"

#include <zstd.h>

#include "common/base/sql_row.h"
#include "common/base/sysfs.h"
#include "daemon/capture/samples/stack_ring.h"

#ifdef __aarch64__
#define MACHINE "aarch64"
#else
#define MACHINE "x86_64"
#endif

struct sample_writer {
	sqlite3 *raw;
	unsigned max_frames;
	GByteArray *chunk;
};

static unsigned kernel_max_frames(void)
{
	return (unsigned)sysfs_number(PERF_MAX_STACK_DEPTH,
				      "/proc/sys/kernel/perf_event_max_stack");
}

static bool flush(struct sample_writer *writer, int cpu, GError **error)
{
	size_t room = ZSTD_compressBound(writer->chunk->len), size;
	g_autofree void *packed = g_malloc(room);

	if (!writer->chunk->len)
		return true;
	size = ZSTD_compress(packed, room, writer->chunk->data, writer->chunk->len, 1);
	g_byte_array_set_size(writer->chunk, 0);
	if (ZSTD_isError(size))
		return fail(error, "cannot compress samples: %s", ZSTD_getErrorName(size));
	return sql_run(writer->raw, error, "INSERT INTO sample_chunks VALUES (?, ?)", "nb", cpu,
		       packed, size);
}

static const struct stack_record *record_at(const struct cpu_samples *cpu, size_t offset)
{
	const struct stack_record *record = (const void *)(cpu->records + offset);
	size_t left = cpu->size - offset;

	return left >= sizeof(*record) && record->header.size && record->header.size <= left
		       ? record
		       : NULL;
}

static bool write_cpu(struct sample_writer *writer, const struct cpu_samples *cpu, GError **error)
{
	int64_t from_ns = MAX(cpu->from_ns, cpu->until_ns - SAMPLES_MAX_AGE_NS);
	int64_t oldest_ns = cpu->until_ns;
	const struct stack_record *record;
	uint64_t throttles = 0;

	for (size_t at = 0; oldest_ns >= from_ns && (record = record_at(cpu, at));
	     at += record->header.size) {
		throttles += record->header.type == PERF_RECORD_THROTTLE;
		if (record->header.type != PERF_RECORD_SAMPLE)
			continue;
		oldest_ns = record->at_ns;
		if (!record->tid || record->at_ns < from_ns || record->at_ns > cpu->until_ns)
			continue;
		if (writer->chunk->len > RAW_CHUNK_SIZE / 2 && !flush(writer, cpu->cpu, error))
			return false;
		stack_record_store(record, writer->max_frames, writer->chunk);
	}
	return flush(writer, cpu->cpu, error) &&
	       sql_add_row(writer->raw, "sample_rings", error, column_int("cpu", cpu->cpu),
			   column_text("event", cpu->event),
			   column_int("from_ns", cpu->wrapped ? MAX(oldest_ns, from_ns) : from_ns),
			   column_int("until_ns", cpu->until_ns),
			   column_int("wrapped", cpu->wrapped && oldest_ns >= from_ns),
			   column_unsigned("throttles", throttles));
}

static bool write_part(const struct snapshot_part *part, sqlite3 *raw, GError **error)
{
	const struct samples *samples = (const struct samples *)part;
	g_autoptr(GByteArray) chunk = g_byte_array_new();
	struct sample_writer writer = { raw, kernel_max_frames(), chunk };

	for (unsigned i = 0; i < samples->cpus->len; i++)
		if (!write_cpu(&writer, &g_array_index(samples->cpus, struct cpu_samples, i),
			       error))
			return false;
	return sql_run(raw, error, "INSERT INTO sampling VALUES (?, '" MACHINE "')", "i",
		       (int)samples->frequency);
}

static void clear_part(struct snapshot_part *part)
{
	g_array_unref(((struct samples *)part)->cpus);
}

struct samples *samples_new(struct snapshot *snapshot, struct snapshot_memory *reserve,
			    unsigned frequency)
{
	struct samples *samples = g_new(struct samples, 1);

	*samples = (struct samples){ { write_part, clear_part, .session_source = SAMPLED_SOURCE },
				     frequency,
				     g_array_new(false, false, sizeof(struct cpu_samples)) };
	snapshot_add_part(snapshot, &samples->part, reserve);
	return samples;
}
