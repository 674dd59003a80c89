#include "daemon/sessions/decode_job.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli/facts.h"
#include "daemon/sessions/fetch_job.h"

/* At low priority on a busy machine, CPU time comes slowly. */
#define WALL_TIME_FACTOR 20
#define MAX_WALL_TIME_NS (NS_PER_HOUR * 24 * 30)

/* Or the worker's user, and so the next worker, could change the session. */
static bool take_back_result(const struct stage *stage, GError **error)
{
	AUTO_FD int fd = openat(stage->fd, STAGE_DB, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
		return fail(error, "the worker left no decoded session");
	return (fchownat(fd, "", geteuid(), getegid(), AT_EMPTY_PATH) == 0 &&
		fchmodat(stage->fd, STAGE_DB, 0644, 0) == 0) ||
	       fail_errno(error, "cannot take over the decoded session");
}

/* If it fails, so does the whole decode, which says why; or else the session gains nothing by it.
 */
static void decode_early(const struct stage *stage, const struct config *config,
			 struct sandbox_job job)
{
	g_autoptr(GString) output = g_string_new(NULL);
	g_autoptr(GError) ignored = NULL;

	job.arguments = (const char *[]){ "decode-stage", "--early", "--debug-cache",
					  config->symbols.cache, NULL };
	if (sandbox_run(&config->worker, &job, output, &ignored) && take_back_result(stage, NULL))
		stage_publish_early(stage, NULL);
}

static bool run_decoder(const struct store *store, int64_t id, const struct config *config,
			int lent, const cpu_set_t *cpus, GStrv *ret_facts, GError **error)
{
	const struct worker_config *worker = &config->worker;
	AUTO(stage) struct stage *stage = stage_new_decode(store, id, error);
	g_autofree char *raw = store_file(store, id, "raw");
	g_autoptr(GString) output = g_string_new(NULL);
	const struct sandbox_job job = {
		.arguments = (const char *[]){ "decode-stage", "--debug-cache",
					       config->symbols.cache, NULL },
		.input = lent,
		.cpus = cpus,
		.directory = stage ? stage->fd : -1,
		.captured = STDERR_FILENO,
		.timeout_ns =
			WALL_TIME_FACTOR * CLAMP(worker->cpu_time_ns, NS_PER_S, MAX_WALL_TIME_NS),
	};

	if (stage && stage_wants_early(stage))
		decode_early(stage, config, job);
	if (!stage || !sandbox_run(worker, &job, output, error))
		return false;
	if (fetch_wanted_names(config, raw, output->str) &&
	    !sandbox_run(worker, &job, g_string_truncate(output, 0), error))
		return false;
	*ret_facts = facts_from_reply(output->str);
	return take_back_result(stage, error) && stage_publish_db(stage, error);
}

bool decode_session(const struct store *store, int64_t id, const struct config *config, int lent,
		    const cpu_set_t *cpus, GStrv *ret_facts, GError **error)
{
	enum session_state state = store_state(store, id);

	if (state == SESSION_ABSENT)
		return fail(error, "it was removed first");
	if (state == SESSION_DECODED ||
	    run_decoder(store, id, config, lent, cpus, ret_facts, error))
		return true;
	if (!g_error_matches(*error, BACKTRAIL_ERROR, ECANCELED))
		store_mark_failed(store, id, (*error)->message, NULL);
	return false;
}
