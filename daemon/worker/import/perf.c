/* Importing a perf.data from perf or simpleperf. */
#include <string.h>

#include "daemon/worker/import/perf_history.h"
#include "daemon/worker/import/perf_runs.h"
#include "daemon/worker/import/perf_spe.h"

struct perf_input {
	struct perf_recording *recording;
	struct perf_runs *runs; /* NULL in a recording of SPE */
	struct kcore_copy *kcore;
	GPtrArray *notes;
};

static void perf_close(void *context)
{
	struct perf_input *input = context;

	kcore_copy_free(input->kcore);
	perf_runs_free(input->runs);
	perf_recording_free(input->recording);
	g_ptr_array_unref(input->notes);
	g_free(input);
}

static void *perf_open(const struct import_source *source, GError **error)
{
	struct perf_input *input = g_new0(struct perf_input, 1);
	struct perf_file *file = perf_file_open(source->path, error);

	input->notes = g_ptr_array_new_with_free_func(g_free);
	input->recording = file ? perf_recording_scan(file, error) : NULL;
	if (input->recording && file->damage)
		notes_add(input->notes, "the file %s; what comes before that is kept",
			  file->damage);
	if (input->recording && !input->recording->has_spe)
		input->runs = perf_runs_plan(input->recording, input->notes, error);
	if (!input->runs && !(input->recording && input->recording->has_spe)) {
		perf_close(input);
		return NULL;
	}
	if (g_str_has_suffix(source->path, "/data") || strcmp(source->path, "data") == 0)
		input->kcore = kcore_copy_open(source->directory, input->notes);
	return input;
}

static bool perf_write(void *context, const struct import_target *target, GError **error)
{
	struct perf_input *input = context;
	const struct perf_recording *recording = input->recording;
	g_autofree char *host = perf_file_text(recording->file, FEATURE_HOSTNAME);
	struct raw_session session = {
		.id = target->stage->id,
		.host = host,
		.source = "perf",
		.origin = target->origin,
		.origin_ns = NO_TIME,
		.ordinal_times = recording->ordinal_times,
	};

	return raw_add_session(target->raw, &session, error) &&
	       (!recording->has_clock || raw_add_clock(target->raw, &recording->clock, error)) &&
	       perf_history_write(recording, input->kcore, target, input->notes, error) &&
	       (input->runs ? perf_runs_write(input->runs, target, error)
			    : perf_spe_write(recording, target, error)) &&
	       notes_write(input->notes, target->raw, error);
}

const struct importer perf_importer = { perf_open, perf_write, perf_close };
