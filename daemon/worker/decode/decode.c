#include "daemon/worker/decode/decode.h"

#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/worker/decode/follow/clock.h"
#include "daemon/worker/decode/guard.h"
#include "daemon/worker/decode/output.h"
#include "daemon/worker/decode/unwind/samples.h"

/* Damage spoils a sync period here and there; a wrong build spoils many of those that it ran in. */
#define MIN_MISMATCHES 3
#define MISMATCH_SHARE 10

struct stage_job {
	const char *directory;
	const struct decode_options *options;
};

static void apply_verdicts(const struct raw_input *source, const struct verdicts *verdicts)
{
	for (unsigned i = 0; i < verdicts->n_failed; i++)
		stream_piece(source_stream(source, verdicts->failed[i].stream),
			     verdicts->failed[i].piece)
			->failed = true;
	for (unsigned i = 0; i < verdicts->n_rejected; i++)
		images_find(source->images, verdicts->rejected[i])->rejected = true;
}

/* Where a wrong build happens to fit the trace, its names would still be wrong. */
static bool reject_wrong_builds(const struct raw_input *source, struct verdicts *verdicts)
{
	const GPtrArray *images = images_all(source->images);
	const unsigned before = verdicts->n_rejected;

	for (unsigned i = 0; i < images->len && verdicts->n_rejected < MAX_REJECTED_IMAGES; i++) {
		const struct image *image = images->pdata[i];

		if (image->unproven && image->mismatched_periods >= MIN_MISMATCHES &&
		    image->mismatched_periods >= image->periods / MISMATCH_SHARE)
			verdicts->rejected[verdicts->n_rejected++] = image->public.id;
	}
	return verdicts->n_rejected > before;
}

static struct raw_input *open_source(const struct stage_job *job, const struct verdicts *verdicts,
				     GError **error)
{
	g_autofree char *raw = g_build_filename(job->directory, STAGE_RAW, NULL);
	g_autofree char *images = g_build_filename(job->directory, STAGE_IMAGES, NULL);
	AUTO(raw_input) struct raw_input *source = raw_input_open(raw, job->directory, error);

	if (!source || !(source->images = images_load(source->raw, images, job->options, error)))
		return NULL;
	images_set_guard(source->images, (struct hang_guard){ guard_pause, guard_enter });
	apply_verdicts(source, verdicts);
	return clock_survey(source, error) ? g_steal_pointer(&source) : NULL;
}

/* Buffers of a megabyte come and go all the time, and should not go back to the kernel. */
static void tune_allocator(void)
{
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 32 * MIB);
}

static bool attempt(void *context, struct verdicts *verdicts, GError **error)
{
	const struct stage_job *job = context;
	g_autofree char *path = g_build_filename(job->directory, STAGE_DB, NULL);
	AUTO(raw_input) struct raw_input *source = NULL;
	g_autoptr(sqlite3) db = NULL;
	AUTO(joined) struct joined *joined = NULL;

	tune_allocator();
	unlink(path);
	source = open_source(job, verdicts, error);
	db = source ? sql_create(path, &session_format, error) : NULL;
	if (db && chmod(path, 0644) < 0)
		return fail_errno(error, "cannot write %s", path);
	if (db && source->sampled)
		return samples_decode(source, db, error) && images_check(source->images, error) &&
		       sql_finish(g_steal_pointer(&db), error);
	joined = db ? join_all(source, job->options, db, error) : NULL;
	if (!joined || !images_check(source->images, error))
		return false;
	if (reject_wrong_builds(source, verdicts))
		return true;
	return output_write(db, source, joined, job->options->engine, error) &&
	       sql_finish(g_steal_pointer(&db), error);
}

bool decode_stage(const char *directory, const struct decode_options *options, GError **error)
{
	struct stage_job job = { directory, options };

	return guard_run(attempt, &job, error);
}
