/* Joins the parts: records and /proc go into the log, and the files that they name to the keeper.
 */
#include "daemon/images/tracker.h"

#include <malloc.h>
#include <poll.h>
#include <sys/epoll.h>

#include "daemon/images/displaced.h"
#include "daemon/images/reconcile.h"
#include "daemon/images/slice.h"
#include "daemon/runtime/allowance.h"
#include "daemon/runtime/proc.h"
#include "daemon/tracker/feed.h"

#define TICK_US (5 * G_USEC_PER_SEC)
#define TICK_AFTER_RELEASE_US (G_USEC_PER_SEC / 2)
#define FIRST_SCAN_PATIENCE_NS (10 * NS_PER_S)
#define FIRST_SCAN_POLL_MS 5

/* How long a thread that has ended can still be described. */
#define AFTERLIFE_NS (2 * NS_PER_S)

/* Scanning takes at most one part in this many of the time. */
#define SCAN_DUTY 5
#define SHORTEST_SCAN_PAUSE_NS (100 * NS_PER_MS)
#define LONGEST_SCAN_PAUSE_NS (30 * NS_PER_S)

/* No record tells of a move to another control group, which mostly comes just before an exec. */
#define CGROUP_BURST 200
#define CGROUPS_PER_S 5
#define LAUNCHES_PER_S 20

/* A JIT may have the place of a library that was unloaded. */
#define MOVE_BURST 200
#define MOVES_PER_S 10

struct tracker {
	struct history_config options;
	struct perf_clock clock;
	struct change_log *log;
	struct keeper *keeper;
	struct scanner *scanner;
	struct feed *feed;
	struct kernel_text *kernel;
	struct data_maps *data_maps;
	bool wants_data;
	int64_t unloaded_ns; /* as in a slice */
	sd_event_source *tick, *scan_timer, *findings, *file_changes;
	struct allowance cgroup_reads, launch_reads, move_reads;
	struct displaced displaced;

	bool scanning, scan_everything;
	int64_t scan_began_ns, next_scan_ns;
	uint64_t scans;
};

int64_t tracker_now(const struct tracker *tracker)
{
	return perf_clock_now(&tracker->clock);
}

void tracker_find_cpus(const struct tracker *tracker, int pid, cpu_set_t *cpus)
{
	feed_find_cpus(tracker->feed, pid, cpus);
}

int64_t tracker_time_of_monotonic(const struct tracker *tracker, int64_t monotonic_ns)
{
	return monotonic_ns + time_namespace_offset() +
	       perf_clock_offset(&tracker->clock, CLOCK_MONOTONIC);
}

static void trim(struct tracker *tracker)
{
	int64_t now_ns = tracker_now(tracker);

	change_log_trim(tracker->log, now_ns - tracker->options.max_age_ns,
			tracker->options.max_log_size);
	state_forget(tracker->log->head, now_ns - AFTERLIFE_NS);
}

static void schedule_scan(struct tracker *tracker)
{
	int64_t delay_ns = MAX(tracker->next_scan_ns - tracker_now(tracker), 0);

	if (tracker->scanning)
		return;
	sd_event_source_set_time_relative(tracker->scan_timer, (uint64_t)(delay_ns / NS_PER_US));
	sd_event_source_set_enabled(tracker->scan_timer, SD_EVENT_ONESHOT);
}

static void begin_scan(struct tracker *tracker)
{
	if (tracker->scanning)
		return;
	scanner_scan(tracker->scanner, reconcile_list_unsure(tracker->log->head),
		     tracker->scan_everything);
	tracker->scanning = true;
	tracker->scan_everything = false;
	tracker->scan_began_ns = tracker_now(tracker);
}

/* A child that was forked during the scan, by a parent that it had not reached, needs another. */
static void end_scan(struct tracker *tracker)
{
	g_autoptr(GArray) unsure = reconcile_list_unsure(tracker->log->head);
	int64_t now_ns = tracker_now(tracker),
		pause_ns = (now_ns - tracker->scan_began_ns) * (SCAN_DUTY - 1);

	tracker->scans++;
	tracker->scanning = false;
	tracker->next_scan_ns =
		now_ns + CLAMP(pause_ns, SHORTEST_SCAN_PAUSE_NS, LONGEST_SCAN_PAUSE_NS);
	if (unsure->len || tracker->scan_everything)
		schedule_scan(tracker);
}

static void take_findings(struct tracker *tracker)
{
	g_autoptr(GPtrArray) findings = scanner_take(tracker->scanner);
	int64_t now_ns = tracker_now(tracker);

	feed_drain(tracker->feed);
	for (unsigned i = 0; i < findings->len; i++) {
		const struct finding *finding = findings->pdata[i];

		if (finding->kind == FOUND_ALL)
			end_scan(tracker);
		else
			reconcile(tracker->log, tracker->keeper, finding, now_ns);
	}
}

static struct sighting sighting_of(const struct tracker *tracker, const struct change *change)
{
	const struct process *process = state_process(tracker->log->head, change->pid);

	return (struct sighting){ .pid = change->pid,
				  .tid = change->tid,
				  .parent_pid = process ? process->parent_pid : 0,
				  .start = change->start,
				  .end = change->end,
				  .at_ns = change->at_ns };
}

static void take_map(struct tracker *tracker, const struct sideband *record)
{
	bool is_new;
	struct tracked_image *image = keeper_find(tracker->keeper, &record->file,
						  sighting_of(tracker, &record->change), &is_new);

	if (displaced_take(&tracker->displaced, tracker->log->head, record) &&
	    allowance_take(&tracker->move_reads, record->change.at_ns))
		scanner_find_moved_text(tracker->scanner, record->change.pid);
	change_log_add(tracker->log, &record->change, &image->handle);
	image_release(&image->handle);
	if (is_new)
		feed_stay_alert(tracker->feed);
}

static void take_ksymbol(struct tracker *tracker, const struct sideband *record)
{
	struct sighting sighting = sighting_of(tracker, &record->change);
	struct image_handle *image = NULL;
	bool known = false;

	SPACE_FOR_EACH_IN(old, tracker->log->head->kernel.now.maps, sighting.start, sighting.end) {
		image_expire(image_of(old), sighting.at_ns);
		known = true;
	}
	if (!record->file.path && !known)
		tracker->unloaded_ns = sighting.at_ns;
	if (record->file.path)
		image = &keeper_add_bpf(tracker->keeper, record->file.path, &sighting)->handle;
	change_log_add(tracker->log, &record->change, image);
	image_release(image);
}

/* A storm of other programs must not hide which service a short process belonged to. */
static bool is_launched(const struct state *state, int pid)
{
	const struct process *process = state_process(state, pid);
	const struct process *parent = state_process(state, process->parent_pid);

	return process->parent_pid == 1 || (parent && parent->launches);
}

static void take_exec(struct tracker *tracker, const struct change *change)
{
	if ((is_launched(tracker->log->head, change->pid) &&
	     allowance_take(&tracker->launch_reads, change->at_ns)) ||
	    allowance_take(&tracker->cgroup_reads, change->at_ns))
		scanner_read_cgroup(tracker->scanner, change->pid);
}

static void take_record(void *context, enum sideband_type type, const struct sideband *record)
{
	struct tracker *tracker = context;
	const struct change *change = &record->change;

	if (type == SIDEBAND_LOST) {
		change_log_add(tracker->log, change, NULL);
		tracker->scan_everything = true;
		schedule_scan(tracker);
	} else if (type == SIDEBAND_KSYMBOL) {
		take_ksymbol(tracker, record);
	} else if (change->pid <= 0 || change->tid <= 0) {
		/* It is outside our PID namespace, or was reaped already. */
	} else if (type == SIDEBAND_MAP) {
		take_map(tracker, record);
	} else if (type == SIDEBAND_CHANGE) {
		change_log_add(tracker->log, change, NULL);
		if (change->kind == CHANGE_EXEC)
			take_exec(tracker, change);
	}
}

/* A file that changed before a record was written must not pass for its old self. */
static void begin_records(void *context)
{
	struct tracker *tracker = context;

	watches_update(tracker->keeper->watches, tracker_now(tracker));
	trim(tracker);
}

static int on_findings(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED,
		       void *tracker)
{
	take_findings(tracker);
	trim(tracker);
	return 0;
}

static int on_file_changes(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED,
			   void *tracker)
{
	begin_records(tracker);
	return 0;
}

static int on_scan_timer(sd_event_source *source UNUSED, uint64_t now_us UNUSED, void *tracker)
{
	begin_scan(tracker);
	return 0;
}

static int on_tick(sd_event_source *source, uint64_t now_us UNUSED, void *context)
{
	struct tracker *tracker = context;
	bool released, lacking;

	perf_clock_calibrate(&tracker->clock, NULL);
	feed_check_cpus(tracker->feed);
	tracker_want_data(tracker, tracker->wants_data);
	trim(tracker);
	released = keeper_collect(tracker->keeper);
	lacking = keeper_review(tracker->keeper, tracker->log->head);
	sd_event_source_set_time_relative(source,
					  released && lacking ? TICK_AFTER_RELEASE_US : TICK_US);
	return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

static bool add_sources(struct tracker *tracker, sd_event *loop, GError **error)
{
	if (sd_event_add_time_relative(loop, &tracker->tick, CLOCK_MONOTONIC, TICK_US, 0, on_tick,
				       tracker) < 0 ||
	    sd_event_add_time(loop, &tracker->scan_timer, CLOCK_MONOTONIC, UINT64_MAX, 1,
			      on_scan_timer, tracker) < 0 ||
	    sd_event_add_io(loop, &tracker->findings, scanner_fd(tracker->scanner), EPOLLIN,
			    on_findings, tracker) < 0 ||
	    sd_event_add_io(loop, &tracker->file_changes, watches_fd(tracker->keeper->watches),
			    EPOLLIN, on_file_changes, tracker) < 0)
		return fail(error, "cannot add to the event loop");
	return true;
}

/* A process that is stuck can hold the scan up. It then goes on while we trace. */
static void seed(struct tracker *tracker)
{
	struct change idle = { .at_ns = tracker_now(tracker),
			       .kind = CHANGE_THREAD,
			       .text = "swapper" };
	struct pollfd findings = { .fd = scanner_fd(tracker->scanner), .events = POLLIN };

	change_log_add(tracker->log, &idle, NULL);
	tracker->scan_everything = true;
	begin_scan(tracker);
	while (tracker->scanning && tracker_now(tracker) - idle.at_ns < FIRST_SCAN_PATIENCE_NS) {
		poll(&findings, 1, FIRST_SCAN_POLL_MS);
		take_findings(tracker);
	}
	change_log_restart(tracker->log);
	tracker->next_scan_ns = 0;
	malloc_trim(0);
}

struct tracker *tracker_start(sd_event *loop, const struct store *store,
			      const struct history_config *options, GError **error)
{
	AUTO(tracker) struct tracker *tracker = g_new0(struct tracker, 1);
	struct feed_reader reader = { tracker, begin_records, take_record };

	tracker->log = change_log_new();
	tracker->data_maps = data_maps_new(&tracker->clock);
	tracker->launch_reads = allowance_new(CGROUP_BURST, LAUNCHES_PER_S);
	tracker->cgroup_reads = allowance_new(CGROUP_BURST, CGROUPS_PER_S);
	tracker->move_reads = allowance_new(MOVE_BURST, MOVES_PER_S);
	if (!perf_clock_calibrate(&tracker->clock, error))
		return NULL;
	tracker->keeper = keeper_new(store, &tracker->clock, error);
	tracker->scanner = tracker->keeper ? scanner_new(&tracker->clock, error) : NULL;
	if (!tracker->scanner || !add_sources(tracker, loop, error))
		return NULL;
	tracker->feed = feed_start(loop, &tracker->clock, &reader, error);
	if (!tracker->feed)
		return NULL;
	tracker->kernel = kernel_text_new(tracker->keeper->held_files);
	tracker_set_options(tracker, options);
	seed(tracker);
	return g_steal_pointer(&tracker);
}

bool tracker_stop(struct tracker *tracker)
{
	return copier_stop(tracker->keeper->copier);
}

void tracker_free(struct tracker *tracker)
{
	if (!tracker)
		return;
	sd_event_source_disable_unref(tracker->tick);
	sd_event_source_disable_unref(tracker->scan_timer);
	sd_event_source_disable_unref(tracker->findings);
	sd_event_source_disable_unref(tracker->file_changes);
	feed_free(tracker->feed);
	data_maps_free(tracker->data_maps);
	scanner_free(tracker->scanner);
	change_log_free(tracker->log);
	kernel_text_free(tracker->kernel);
	keeper_free(tracker->keeper);
	g_free(tracker);
}

void tracker_set_options(struct tracker *tracker, const struct history_config *options)
{
	tracker->options = *options;
	held_files_set_quota(tracker->keeper->held_files, options->image_quota);
	copier_set_max_size(tracker->keeper->copier, options->max_image_size);
}

void tracker_want_data(struct tracker *tracker, bool is_wanted)
{
	tracker->wants_data = is_wanted;
	data_maps_set(tracker->data_maps, is_wanted && spe_is_present("/sys"));
}

void tracker_check_cpus(struct tracker *tracker)
{
	feed_check_cpus(tracker->feed);
}

void tracker_get_status(struct tracker *tracker, struct tracker_status *ret_status)
{
	const struct change_log *log = tracker->log;
	struct feed_counts counts;
	GHashTableIter each;
	void *process;

	feed_drain(tracker->feed);
	counts = feed_counts(tracker->feed);
	*ret_status =
		(struct tracker_status){ .cpus = counts.cpus,
					 .records = counts.records,
					 .lost_records = counts.lost_records,
					 .scans = tracker->scans,
					 .log_size = log->size,
					 .log_span_ns = tracker_now(tracker) - log->start_ns,
					 .images = tracker->keeper->images->len,
					 .image_bytes =
						 held_files_size(tracker->keeper->held_files),
					 .images_pending = copier_pending(tracker->keeper->copier),
					 .images_missing = keeper_count_missing(tracker->keeper) };
	g_hash_table_iter_init(&each, log->head->processes);
	while (g_hash_table_iter_next(&each, NULL, &process)) {
		unsigned threads = ((struct process *)process)->running.length;

		ret_status->processes += threads > 0;
		ret_status->threads += threads;
	}
}

struct thread_facts *tracker_describe(struct tracker *tracker, int tid)
{
	struct thread_facts *facts = thread_facts_read(tid);
	const struct life *life, *leader;

	if (facts)
		return facts;
	feed_drain(tracker->feed);
	life = state_life(tracker->log->head, tid);
	if (!life)
		return NULL;
	leader = state_life(tracker->log->head, life->thread.pid) ?: life;
	facts = g_new0(struct thread_facts, 1);
	facts->pid = life->thread.pid;
	facts->comm = g_strdup(life->thread.comm ?: "");
	facts->process_comm = g_strdup(leader->thread.comm ?: "");
	facts->cgroup = g_strdup(life->process->cgroup);
	facts->unit = cgroup_unit(facts->cgroup);
	facts->container = cgroup_container(facts->cgroup);
	return facts;
}

void tracker_watch_threads(struct tracker *tracker, struct thread_watcher *watcher)
{
	change_log_watch(tracker->log, watcher);
}

void tracker_unwatch_threads(struct tracker *tracker, struct thread_watcher *watcher)
{
	change_log_unwatch(tracker->log, watcher);
}

struct held_files *tracker_held_files(const struct tracker *tracker)
{
	return tracker->keeper->held_files;
}

bool tracker_is_copying(const struct tracker *tracker)
{
	return copier_pending(tracker->keeper->copier);
}

void tracker_retry_copies(struct tracker *tracker)
{
	keeper_review(tracker->keeper, tracker->log->head);
}

struct tracker_slice *tracker_cut(struct tracker *tracker)
{
	struct tracker_slice *slice = g_new0(struct tracker_slice, 1);

	slice->switches = feed_copy_switches(tracker->feed);
	feed_check_cpus(tracker->feed);
	feed_drain(tracker->feed);
	slice->log = change_log_view(tracker->log);
	slice->cut_ns = tracker_now(tracker);
	slice->monotonic_offset_ns = tracker_time_of_monotonic(tracker, 0);
	slice->copier = tracker->keeper->copier;
	slice->held_files = tracker->keeper->held_files;
	slice->protection = held_files_protect(slice->held_files);
	slice->data_maps = tracker->data_maps;
	slice->kernel = tracker->kernel;
	slice->unloaded_ns = tracker->unloaded_ns;
	slice->max_jit_size = tracker->options.max_jit_size;
	return slice;
}
