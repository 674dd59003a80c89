/* A line for each record of SPE that perf's dump has, damaged or not. */
#include "daemon/worker/decode/spe/runs.h"
#include "daemon/worker/export/export.h"

struct record_listing {
	FILE *out;
	uint64_t count;
};

static bool print_record(void *context, const struct spe_record *record, GError **error)
{
	static const struct {
		enum spe_field field;
		bool is_decimal;
		uint64_t mask;
	} columns[] = {
		{ SPE_EVENT_BITS, false, UINT64_MAX },
		{ SPE_TOTAL_CYCLES, true, UINT64_MAX },
		{ SPE_ISSUE_CYCLES, true, UINT64_MAX },
		{ SPE_TRANSLATION_CYCLES, true, UINT64_MAX },
		{ SPE_DATA_VIRTUAL, false, UINT64_MAX },
		{ SPE_DATA_PHYSICAL, false, SPE_ADDRESS_BITS },
		{ SPE_TARGET, false, SPE_ADDRESS_BITS },
		{ SPE_PREVIOUS_TARGET, false, SPE_ADDRESS_BITS },
		{ SPE_DATA_SOURCE, true, UINT64_MAX },
		{ SPE_THREAD, false, UINT64_MAX },
		{ SPE_TICKS, true, UINT64_MAX },
	};
	struct record_listing *listing = context;
	const uint64_t *values = record->values;

	if (!spe_has(record, SPE_PC))
		return true;
	listing->count++;
	fprintf(listing->out, "%" PRIx64 " %" PRIu64, values[SPE_PC] & SPE_ADDRESS_BITS,
		values[SPE_PC] >> 61 & 3);
	if (spe_has(record, SPE_KIND))
		fprintf(listing->out, " %" PRIx64 ".%" PRIx64, values[SPE_KIND] >> 8,
			values[SPE_KIND] & 0xff);
	else
		fputs(" -", listing->out);
	for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
		if (spe_has(record, columns[i].field))
			fprintf(listing->out, columns[i].is_decimal ? " %" PRIu64 : " %" PRIx64,
				values[columns[i].field] & columns[i].mask);
		else
			fputs(" -", listing->out);
	return fputc('\n', listing->out) != EOF || fail_errno(error, "cannot write the records");
}

bool export_spe_records(const struct export *export, GError **error)
{
	g_autofree char *path = store_file(export->store, export->id, "raw");
	g_autoptr(sqlite3) raw = sql_open(path, &raw_format, error);
	g_autoptr(GArray) runs = raw ? spe_runs_load(raw, error) : NULL;
	struct record_listing listing = { export->out, 0 };

	for (unsigned i = 0; runs && i < runs->len; i++)
		if (!spe_run_records(raw, &g_array_index(runs, struct spe_run, i), SPE_AS_PERF,
				     print_record, &listing, error))
			return false;
	if (runs && !listing.count)
		log_warning("there is no whole record of SPE");
	return runs;
}
