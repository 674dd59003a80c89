#include "daemon/worker/decode/decode.h"

#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/perf/sample_format.h"
#include "daemon/worker/decode/counts/counts.h"
#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/guard.h"
#include "daemon/worker/decode/join/trace_rows.h"
#include "daemon/worker/decode/sideband_rows.h"
#include "daemon/worker/decode/spe/operations.h"
#include "daemon/worker/decode/unwind/samples.h"
#include "daemon/worker/decode/unwind/stacks.h"
#include "daemon/worker/decode/unwind/taken_stacks.h"
#include "daemon/worker/decode/unwind/waits.h"
#include "daemon/worker/formats/branch_list.h"

/* Damage spoils a sync period here and there; a wrong build spoils many of those that it ran in. */
#define MIN_MISMATCHES 3
#define MISMATCH_SHARE 10

/* The more exact come first, so that their threads and functions have the first ids. */
static const struct source_decoder {
	const char
		*is_held; /* a query of ID.raw, which has a row if the session holds the source */
	bool (*decode)(struct session_writer *writer, GError **error);
} decoders[] = {
	{ "SELECT 1 FROM session WHERE coalesce(source, '') NOT IN ('" SAMPLED_SOURCE
	  "', '" BRANCH_LIST_SOURCE "')"
	  " AND (EXISTS (SELECT 1 FROM units) OR NOT EXISTS (SELECT 1 FROM spe_units))",
	  trace_decode },
	{ "SELECT 1 FROM session WHERE source = '" BRANCH_LIST_SOURCE "'", counts_decode },
	{ "SELECT 1 FROM sampling UNION ALL SELECT 1 FROM session WHERE source = '" SAMPLED_SOURCE
	  "'",
	  samples_decode },
	{ "SELECT 1 FROM stack_orders", stacks_decode },
	{ "SELECT 1 FROM wait_tiers", waits_decode },
	{ "SELECT 1 FROM spe_units", operations_decode },
};

struct stage_job {
	const char *directory;
	const struct decode_options *options;
};

static void apply_verdicts(const struct raw_input *source, const struct verdicts *verdicts)
{
	for (unsigned i = 0; i < verdicts->n_failed; i++)
		stream_piece(source_stream(source, verdicts->failed[i].stream),
			     verdicts->failed[i].piece)
			->failure = verdicts->failed[i].reason;
	for (unsigned i = 0; i < verdicts->n_rejected; i++)
		images_find(source->images, verdicts->rejected[i])->rejected = true;
}

/* A copy that is only presumed needs trace that fits it, and none that does not. */
static bool is_wrong(const struct image *image)
{
	if (image->memory)
		return image->state != IMAGE_UNUSED && !image->rejected &&
		       (!image->periods || image->mismatched_periods);
	return image->unproven && image->mismatched_periods >= MIN_MISMATCHES &&
	       image->mismatched_periods >= image->periods / MISMATCH_SHARE;
}

/* Where a wrong build happens to fit the trace, its names would still be wrong. */
static bool reject_wrong_builds(const struct raw_input *source, struct verdicts *verdicts)
{
	const GPtrArray *images = images_all(source->images);
	const unsigned before = verdicts->n_rejected;

	for (unsigned i = 0; i < images->len && verdicts->n_rejected < MAX_REJECTED_IMAGES; i++) {
		const struct image *image = images->pdata[i];

		if (is_wrong(image))
			verdicts->rejected[verdicts->n_rejected++] = image->public.id;
	}
	return verdicts->n_rejected > before;
}

static struct raw_input *open_source(const struct stage_job *job, const struct verdicts *verdicts,
				     GError **error)
{
	g_autofree char *raw = g_build_filename(job->directory, STAGE_RAW, NULL);
	g_autofree char *images = g_build_filename(job->directory, STAGE_IMAGES, NULL);
	AUTO(raw_input)
	struct raw_input *source = (job->options->is_early ? raw_input_open_early : raw_input_open)(
		raw, job->directory, error);

	if (!source || !(source->images = images_load(source->raw, source->history, images,
						      job->options, error)))
		return NULL;
	images_set_guard(source->images, (struct hang_guard){ guard_pause, guard_enter });
	apply_verdicts(source, verdicts);
	source->stacks = taken_stacks_load(source, error);
	return source->stacks && clock_survey(source, error) ? g_steal_pointer(&source) : NULL;
}

/* Buffers of a megabyte come and go all the time, and should not go back to the kernel. */
static void tune_allocator(void)
{
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 32 * MIB);
}

static bool decode_if_held(const struct source_decoder *decoder, struct session_writer *writer,
			   GError **error)
{
	g_autoptr(sqlite3_stmt) query = sql_query(writer->input->raw, error, decoder->is_held, "");

	if (!query || !sql_next(query))
		return query && sql_done(query, error);
	if (writer->input->is_early && decoder->decode == operations_decode)
		return true;
	return decoder->decode(writer, error) && images_check(writer->input->images, error);
}

static bool attempt(void *context, struct verdicts *verdicts, GError **error)
{
	const struct stage_job *job = context;
	g_autofree char *path = g_build_filename(job->directory, STAGE_DB, NULL);
	AUTO(raw_input) struct raw_input *source = NULL;
	g_autoptr(sqlite3) db = NULL;
	AUTO(session_writer) struct session_writer *writer = NULL;

	tune_allocator();
	unlink(path);
	source = open_source(job, verdicts, error);
	db = source ? sql_create(path, &session_format, error) : NULL;
	if (!db)
		return false;
	if (chmod(path, 0644) < 0)
		return fail_errno(error, "cannot write %s", path);
	writer = session_writer_new(source, job->options, db);
	if (!sideband_notes_write(writer, error))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(decoders); i++)
		if (!decode_if_held(&decoders[i], writer, error))
			return false;
	if (reject_wrong_builds(source, verdicts))
		return true;
	return session_writer_finish(writer, error) && sideband_scope_note(writer, error) &&
	       samples_note_cuts(writer, error) && sql_finish(g_steal_pointer(&db), error);
}

bool decode_stage(const char *directory, const struct decode_options *options, GError **error)
{
	struct stage_job job = { directory, options };

	return guard_run(attempt, &job, error);
}
