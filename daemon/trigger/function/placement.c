#include "daemon/trigger/function/placement.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "common/base/units.h"
#include "daemon/runtime/log.h"
#include "daemon/trigger/function/function_probes.h"
#include "daemon/trigger/function/function_threads.h"
#include "daemon/trigger/function/lease.h"
#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"

/* Processes go on running a file that was replaced, so its probes stay for a few upgrades. */
#define MAX_VERSIONS 3
/* A writer that would not wait for the lease has this long to try again. */
#define WRITER_GRACE_NS NS_PER_S
#define FIRST_REST_NS (30 * NS_PER_S)
#define LONGEST_REST_NS (16 * 60 * NS_PER_S)

struct file_version {
	struct placement *placement;
	struct stat status;
	int file;
	struct lease *lease;
	struct function_reply *reply;	/* NULL while it is searched */
	struct function_probes *probes; /* NULL also while the rule rests */
};

/* What the probe thread tells the freeze thread, for the status. */
struct standing {
	bool rests, shuns_followed;
	bool lost_newest; /* to a writer */
	int64_t rests_until_ns;
	struct excess excess; /* that it rests for */
	uint64_t suspensions;
};

struct placement {
	struct rule *rule;
	struct timer *recheck;

	/* The probe thread's. */
	GPtrArray *versions; /* oldest first */
	struct standing standing;
	struct timer relief, retry;
	int64_t rest_ns;

	/* The freeze thread's. */
	struct overhead *overhead;
	struct standing shown;
	struct excess excess; /* the probe thread's too while `overloaded` */
	atomic_bool overloaded;
};

/* The arguments and the result of a call of the probe thread. */
struct placement_request {
	struct placement *placement;
	const struct stat *file;
	const struct function_reply *reply;
	struct file_version *version;
	int lease;
	GError *error;
};

static struct file_version *version_at(const struct placement *placement, unsigned index)
{
	return placement->versions->pdata[index];
}

static struct file_version *find_version(const struct placement_request *request)
{
	for (unsigned i = 0; i < request->placement->versions->len; i++)
		if (same_file(&version_at(request->placement, i)->status, request->file))
			return version_at(request->placement, i);
	return NULL;
}

static void version_free(void *data)
{
	struct file_version *version = data;

	function_probes_free(version->probes);
	lease_free(version->lease);
	close_fd(&version->file);
	g_free(version->reply);
	g_free(version);
}

static void copy_standing(void *context)
{
	struct placement *placement = context;

	placement->shown = placement->standing;
}

static void show_standing(struct placement *placement)
{
	thread_call(placement->rule->gate->thread, copy_standing, placement);
}

static void give_up(void *context)
{
	struct file_version *version = context;
	struct placement *placement = version->placement;

	placement->standing.lost_newest |=
		version == version_at(placement, placement->versions->len - 1);
	show_standing(placement);
	timer_set(placement->recheck, now_ns() + WRITER_GRACE_NS);
	g_ptr_array_remove(placement->versions, version);
}

static void count_hits(void *context, const struct hits *hits)
{
	struct placement *placement = context;
	struct excess excess;

	if (!overhead_add(placement->overhead, hits, &excess) || placement->overloaded)
		return;
	placement->excess = excess;
	placement->overloaded = true;
	timer_set(&placement->relief, now_ns());
}

static bool put_in(struct file_version *version, GError **error)
{
	struct placement *placement = version->placement;

	if (version->reply && !placement->standing.rests)
		version->probes = function_probes_new(
			(struct function_plan){ placement->rule, version->file, version->reply,
						!placement->standing.shuns_followed, count_hits,
						placement },
			error);
	return !*error;
}

/* A version that fails is searched for anew, which reports the cause. */
static void put_all_in(struct placement *placement)
{
	for (unsigned i = placement->versions->len; i-- > 0;) {
		g_autoptr(GError) error = NULL;

		if (!put_in(version_at(placement, i), &error))
			give_up(version_at(placement, i));
	}
	show_standing(placement);
}

static void try_again(void *context)
{
	struct placement *placement = context;

	placement->standing.rests = false;
	put_all_in(placement);
	log_message(LOG_INFO, "the rule '%s' has put its probes back",
		    placement->rule->config->name);
}

/* The rest doubles while the excess comes back sooner than the last rest was long. */
static void rest(struct placement *placement)
{
	struct standing *standing = &placement->standing;
	const int64_t now = now_ns();

	placement->rest_ns = now - standing->rests_until_ns < placement->rest_ns
				     ? MIN(2 * placement->rest_ns, LONGEST_REST_NS)
				     : FIRST_REST_NS;
	standing->rests = true;
	standing->rests_until_ns = now + placement->rest_ns;
	standing->excess = placement->excess;
	standing->suspensions++;
	timer_set(&placement->retry, standing->rests_until_ns);
	show_standing(placement);
}

static char *describe_excess(const struct placement *placement, const struct excess *excess)
{
	return g_strdup_printf(
		"%s hits a second took an estimated %.3g%% of a thread's time, and max_overhead is %g%%",
		format_count(excess->hits_per_second).text, 100 * MIN(excess->share, 1),
		100 * placement->rule->config->function.max_overhead);
}

static void relieve(void *context)
{
	struct placement *placement = context;
	const struct rule_config *config = placement->rule->config;
	const struct excess excess = placement->excess;
	g_autofree char *process = describe_process(excess.pid, NULL),
			*cost = describe_excess(placement, &excess);

	for (unsigned i = 0; i < placement->versions->len; i++)
		g_clear_pointer(&version_at(placement, i)->probes, function_probes_free);
	if (excess.share - excess.foreign_share <= config->function.max_overhead) {
		placement->standing.shuns_followed = true;
		put_all_in(placement);
		log_message(
			LOG_NOTICE,
			"the rule '%s' has taken its probes out of the functions that %s jumps to: in %s, %s",
			config->name, config->function.name, process, cost);
	} else {
		rest(placement);
		log_message(LOG_WARNING, "the rule '%s' has taken its probes out for %s: in %s, %s",
			    config->name, format_duration(placement->rest_ns).text, process, cost);
	}
	placement->overloaded = false;
}

struct placement *placement_new(struct rule *rule, struct timer *recheck, GError **error)
{
	struct placement *placement = g_new0(struct placement, 1);

	placement->rule = rule;
	placement->recheck = recheck;
	placement->versions = g_ptr_array_new_with_free_func(version_free);
	placement->overhead = overhead_new(rule->config->function.max_overhead);
	if (!timer_open(&placement->relief, relieve, placement, error) ||
	    !timer_open(&placement->retry, try_again, placement, error)) {
		placement_free(placement);
		return NULL;
	}
	watch_start(&placement->relief.watch, probe_thread());
	watch_start(&placement->retry.watch, probe_thread());
	return placement;
}

static void dismantle(void *context)
{
	struct placement *placement = context;

	g_ptr_array_unref(placement->versions);
	timer_close(&placement->relief);
	timer_close(&placement->retry);
}

void placement_free(struct placement *placement)
{
	if (!placement)
		return;
	thread_call(probe_thread(), dismantle, placement);
	overhead_free(placement->overhead);
	g_free(placement);
}

static bool ask_prober(job_fn *job, struct placement_request *request, GError **error)
{
	thread_call(probe_thread(), job, request);
	if (request->error)
		g_propagate_error(error, request->error);
	return !request->error;
}

static void drop(void *context)
{
	struct placement_request *request = context;

	g_ptr_array_remove(request->placement->versions, find_version(request));
}

void placement_drop(struct placement *placement, const struct stat *file)
{
	ask_prober(drop, &(struct placement_request){ placement, .file = file }, NULL);
}

static void hold(void *context)
{
	struct placement_request *request = context;

	drop(request);
	g_ptr_array_add(request->placement->versions, request->version);
	if (request->lease >= 0)
		request->version->lease =
			lease_take(request->lease, give_up, request->version, &request->error);
}

bool placement_hold(struct placement *placement, int image, const struct stat *file,
		    GPtrArray *remarks, GError **error)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", image);
	const struct file_version version = { placement, *file,
					      .file = open(path, O_PATH | O_CLOEXEC) };
	g_autoptr(GError) unguarded = NULL;
	struct placement_request request = { placement, .file = file };

	if (version.file < 0)
		return fail_errno(error, "cannot keep the program open");
	request.version = g_memdup2(&version, sizeof(version));
	request.lease = lease_open(image, &unguarded);
	if (!ask_prober(hold, &request, &unguarded) && unguarded->code == EAGAIN) {
		set_error(error, EAGAIN, "%s is open for writing",
			  placement->rule->config->function.image);
		return false;
	}
	if (unguarded)
		g_ptr_array_add(
			remarks,
			g_strconcat(
				"replace the file only by renaming, since the probes could outlast a write to it: ",
				unguarded->message, NULL));
	return true;
}

static void arm(void *context)
{
	struct placement_request *request = context;
	struct placement *placement = request->placement;
	struct file_version *version = find_version(request);

	if (!version) {
		set_error(&request->error, EAGAIN, "%s was opened for writing",
			  placement->rule->config->function.image);
		return;
	}
	version->reply = g_memdup2(request->reply, sizeof(*request->reply));
	if (!put_in(version, &request->error))
		return;
	if (placement->versions->len > MAX_VERSIONS)
		g_ptr_array_remove_index(placement->versions, 0);
	placement->standing.lost_newest = false;
	show_standing(placement);
}

bool placement_arm(struct placement *placement, const struct stat *file,
		   const struct function_reply *reply, GError **error)
{
	return ask_prober(arm, &(struct placement_request){ placement, file, .reply = reply },
			  error);
}

static void look_up(void *context)
{
	struct placement_request *request = context;

	request->version = find_version(request);
}

bool placement_has(struct placement *placement, const struct stat *file)
{
	struct placement_request request = { placement, .file = file };

	ask_prober(look_up, &request, NULL);
	return request.version;
}

static void cover(void *context)
{
	struct placement_request *request = context;

	for (unsigned i = request->placement->versions->len; i-- > 0 && !request->error;)
		if (version_at(request->placement, i)->probes)
			function_probes_cover(version_at(request->placement, i)->probes,
					      &request->error);
}

bool placement_cover(struct placement *placement, GError **error)
{
	return ask_prober(cover, &(struct placement_request){ .placement = placement }, error);
}

void placement_status(const struct placement *placement, const char *said, struct sheet row)
{
	const struct standing *standing = &placement->shown;
	const int64_t now = now_ns(), wait_ns = time_between(now, standing->rests_until_ns);
	g_autofree char *cost = NULL, *reason = NULL;

	overhead_status(placement->overhead, now, row);
	sheet_set_count(row, "suspensions", standing->suspensions);
	sheet_set_time(row, "resumes_in_ns", standing->rests ? wait_ns : NO_TIME);
	if (placement->rule->problem)
		return;
	if (standing->rests) {
		cost = describe_excess(placement, &standing->excess);
		reason = g_strdup_printf("its probes are out, and it tries again in %" PRId64
					 " s: %s",
					 (wait_ns + NS_PER_S - 1) / NS_PER_S, cost);
		sheet_set_text(row, "state", "suspended");
	} else if (standing->lost_newest) {
		reason = g_strdup("its probes are out until its file has been read again");
		sheet_set_text(row, "state", "unavailable");
	} else if (standing->shuns_followed) {
		reason = g_strconcat(
			said ?: "", said ? "; " : "",
			"the functions that it jumps to are too busy to probe within max_overhead: a call that ends in one is not timed to its end, but looked for on its stack at the deadline",
			NULL);
	}
	if (reason)
		sheet_set_text(row, "reason", reason);
}
