/* The process's records of SPE, written anew from their fields. */
#include "daemon/worker/decode/spe/runs.h"
#include "daemon/worker/export/excerpt/excerpt.h"
#include "daemon/worker/export/excerpt/run_output.h"

#define HEADER_END 0x01
#define LEVEL_SHIFT 61

/* A physical address, and the target of an earlier branch, may be another's. The time comes last,
 * since it ends a record.
 */
static const struct {
	enum spe_field field;
	uint8_t header;
} allowed[] = {
	{ SPE_PC, 0xb0 },
	{ SPE_THREAD, 0x64 },
	{ SPE_KIND, 0x48 },
	{ SPE_EVENT_BITS, 0x72 },
	{ SPE_TOTAL_CYCLES, 0x98 },
	{ SPE_ISSUE_CYCLES, 0x99 },
	{ SPE_TRANSLATION_CYCLES, 0x9a },
	{ SPE_TARGET, 0xb1 },
	{ SPE_DATA_VIRTUAL, 0xb2 },
	{ SPE_DATA_SOURCE, 0x53 },
	{ SPE_TICKS, 0x71 },
};

struct operation_output {
	const struct excerpt *excerpt;
	const struct spe_run *run;
	struct run_output *out;
};

static bool is_of_kernel(uint64_t code_address)
{
	return code_address >> LEVEL_SHIFT & 3 || (int64_t)spe_address(code_address) < 0;
}

static bool is_own(const struct operation_output *output, const struct spe_record *record)
{
	const struct excerpt *excerpt = output->excerpt;
	const struct spe_origin origin =
		spe_record_origin(excerpt->input->switches, output->run, record);

	return origin.tid > 0 &&
	       excerpt_tid(excerpt, origin.tid, origin.from_ns, origin.until_ns) != ANOTHER_TID &&
	       (excerpt->has_kernel || !is_of_kernel(record->values[SPE_PC]));
}

/* Bits 4 and 5 of a header give the size of what follows. */
static void put_record(GByteArray *bytes, const struct spe_record *record)
{
	for (size_t i = 0; i < G_N_ELEMENTS(allowed); i++) {
		const enum spe_field field = allowed[i].field;
		const uint64_t value = GUINT64_TO_LE(record->values[field]);
		uint8_t header = allowed[i].header;

		if (!spe_has(record, field))
			continue;
		if (field == SPE_KIND)
			header |= (uint8_t)(record->values[field] >> 8);
		if (field == SPE_THREAD)
			header |= (uint8_t)g_bit_nth_msf(record->contexts, -1);
		g_byte_array_append(bytes, &header, 1);
		g_byte_array_append(bytes, (const void *)&value, 1U << (header >> 4 & 3));
	}
	if (!spe_has(record, SPE_TICKS))
		g_byte_array_append(bytes, &(uint8_t){ HEADER_END }, 1);
}

/* A damaged record may be anybody's. An empty one is a gap just as well. */
static bool take_record(void *context, const struct spe_record *record, GError **error)
{
	const struct operation_output *output = context;
	struct spe_record kept = *record;

	if (!spe_record_is_sound(record))
		kept.fields = 0;
	else if (!is_own(output, record))
		return true;
	if (!output->excerpt->has_kernel && is_of_kernel(kept.values[SPE_TARGET]))
		kept.fields &= ~(1U << SPE_TARGET);
	put_record(output->out->bytes, &kept);
	return output->out->bytes->len < RAW_CHUNK_SIZE ||
	       run_output_drain(output->out, false, error);
}

static bool write_run(const struct excerpt *excerpt, const struct spe_run *run, GError **error)
{
	/* After this a reader that is in search of a record's start is certain of it. */
	static const uint8_t landmark[] = { [SPE_MAX_PACKET] = HEADER_END };
	const struct raw_run new = { run->unit,
				     0,
				     excerpt_tid(excerpt, run->tid, run->from_ns, run->until_ns),
				     run->from_ns,
				     run->until_ns,
				     run->loss };
	AUTO_RUN struct run_output out = { excerpt->bundle, .trace_id = -1 };

	if (!run_output_begin(&out, &new, error))
		return false;
	if (run->loss == RAW_LOSS_OVERWRITTEN)
		g_byte_array_append(out.bytes, landmark, sizeof(landmark));
	return spe_run_records(excerpt->input->raw, run, SPE_CERTAIN, take_record,
			       &(struct operation_output){ excerpt, run, &out }, error) &&
	       run_output_drain(&out, true, error);
}

bool excerpt_write_operations(const struct excerpt *excerpt, GError **error)
{
	g_autoptr(GArray) runs = spe_runs_load(excerpt->input->raw, error);

	for (unsigned i = 0; runs && i < runs->len; i++)
		if (!write_run(excerpt, &g_array_index(runs, struct spe_run, i), error))
			return false;
	return runs;
}
