#include "daemon/capture/samples/samples.h"

#include "common/base/sql_row.h"

#ifdef __aarch64__
#define MACHINE "aarch64"
#else
#define MACHINE "x86_64"
#endif

struct samples_part {
	struct snapshot_part part;
	unsigned frequency;
	int64_t until_ns;
	GArray *cpus; /* as sample_logs_share() gives them */
};

/* Chunks that follow one another without a break are one row of `sample_rings`. */
static bool write_cpu(const struct cpu_samples *cpu, int64_t until_ns, sqlite3 *raw, GError **error)
{
	struct packed_chunk *const *chunks = (struct packed_chunk **)cpu->chunks->pdata;
	unsigned first = 0, throttles = 0;

	for (unsigned i = 0; i < cpu->chunks->len && chunks[first]->from_ns <= until_ns; i++) {
		if (chunks[i]->size &&
		    !sql_add_row(raw, "sample_chunks", error, column_id("cpu", cpu->cpu),
				 column_blob("data", chunks[i]->bytes, chunks[i]->size)))
			return false;
		throttles += chunks[i]->throttles;
		if (i + 1 < cpu->chunks->len && chunks[i + 1]->from_ns <= chunks[i]->until_ns)
			continue;
		if (!sql_add_row(raw, "sample_rings", error, column_int("cpu", cpu->cpu),
				 column_text("event", cpu->event),
				 column_int("from_ns", chunks[first]->from_ns),
				 column_int("until_ns", MIN(chunks[i]->until_ns, until_ns)),
				 column_int("throttles", throttles)))
			return false;
		first = i + 1;
		throttles = 0;
	}
	return true;
}

static bool write_part(const struct snapshot_part *part, sqlite3 *raw, GError **error)
{
	const struct samples_part *samples = (const struct samples_part *)part;

	packer_await();
	for (unsigned i = 0; i < samples->cpus->len; i++)
		if (!write_cpu(&g_array_index(samples->cpus, struct cpu_samples, i),
			       samples->until_ns, raw, error))
			return false;
	return sql_add_row(raw, "sampling", error, column_int("frequency", samples->frequency),
			   column_text("machine", MACHINE));
}

static void clear_part(struct snapshot_part *part)
{
	packer_unref(((struct samples_part *)part)->cpus);
}

void samples_collect(struct snapshot *snapshot, struct sample_logs *logs, unsigned frequency,
		     enum kernel_need kernel, int64_t until_ns)
{
	struct samples_part *samples = g_new(struct samples_part, 1);

	*samples = (struct samples_part){
		.part = { write_part, clear_part, SAMPLED_SOURCE, kernel,
			  .used = logs ? sample_logs_size(logs) : 0 },
		.frequency = frequency,
		.until_ns = until_ns,
		.cpus = logs ? sample_logs_share(logs)
			     : g_array_new(false, false, sizeof(struct cpu_samples)),
	};
	snapshot_add_part(snapshot, &samples->part, NULL);
}
