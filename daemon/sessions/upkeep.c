#include "daemon/sessions/upkeep.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "daemon/config/access.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/thread.h"

#define INTERVAL_NS (60 * NS_PER_S)
#define SHORT_INTERVAL_NS (2 * NS_PER_S)
#define LONGEST_START_NS (300 * NS_PER_S)
/* Long enough for most `rm -r` to finish. */
#define DELAY_NS (500 * NS_PER_MS)

struct upkeep {
	sd_event *loop;
	const struct store *store;
	struct held_files *held_files;
	struct room *room;
	struct upkeep_handlers handlers;
	struct thread *thread;

	/* The main thread's. */
	sd_event_source *changes, *pool_changes;
	struct store_usage usage;
	char *problem;
	bool stopped, measured;

	/* Under the lock. */
	GMutex lock;
	struct config *config;
	int64_t highest_id;

	/* The thread's own. The directory is open, so that no other can get its inode. */
	int directory;
	uint64_t removed;
	bool recovered;
	int64_t starting_until_ns; /* at the latest; 0 once the first copies are made */
};

/* From the thread to the main one. */
struct upkeep_report {
	struct upkeep *upkeep;
	struct store_usage usage;
	bool has_usage, replaced, copies_lost;
	char *problem;
	GArray *leftovers;
	unsigned untried;
};

int64_t upkeep_highest_id(struct upkeep *upkeep)
{
	HOLD(&upkeep->lock);

	return upkeep->highest_id;
}

void upkeep_note_id(struct upkeep *upkeep, int64_t id)
{
	HOLD(&upkeep->lock);

	upkeep->highest_id = MAX(upkeep->highest_id, id);
}

/* The daemon's own removals are of drafts, and of copies that it has let go. */
static int pool_changed(UNUSED sd_event_source *source, const struct inotify_event *event,
			void *context)
{
	struct upkeep *upkeep = context;

	if (event->len && held_files_contain(upkeep->held_files, event->name))
		room_schedule_pass(upkeep->room, DELAY_NS);
	return 0;
}

static void watch_pool(struct upkeep *upkeep)
{
	upkeep->pool_changes = sd_event_source_disable_unref(upkeep->pool_changes);
	sd_event_add_inotify(upkeep->loop, &upkeep->pool_changes, upkeep->store->pool,
			     IN_DELETE | IN_MOVED_FROM, pool_changed, upkeep);
}

/* Clients import, keep and delete without telling us, and a session may be gone before a pass. */
static int store_changed(UNUSED sd_event_source *source, const struct inotify_event *event,
			 void *context)
{
	struct upkeep *upkeep = context;
	gint64 id;

	if (event->len && event->mask & IN_CREATE && g_str_has_suffix(event->name, ".raw") &&
	    (id = g_ascii_strtoll(event->name, NULL, 10)) < INT64_MAX)
		upkeep_note_id(upkeep, id);
	if (event->len && event->mask & IN_CREATE && g_str_equal(event->name, STORE_POOL))
		watch_pool(upkeep);
	room_schedule_pass(upkeep->room, DELAY_NS);
	return 0;
}

static void watch_store(struct upkeep *upkeep)
{
	upkeep->changes = sd_event_source_disable_unref(upkeep->changes);
	sd_event_add_inotify(upkeep->loop, &upkeep->changes, upkeep->store->path,
			     IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVE_SELF, store_changed,
			     upkeep);
	watch_pool(upkeep);
}

static void take_report(void *context)
{
	g_autofree struct upkeep_report *report = context;
	g_autoptr(GArray) leftovers = report->leftovers;
	struct upkeep *upkeep = report->upkeep;
	const struct upkeep_handlers *handlers = &upkeep->handlers;

	if (report->problem && !upkeep->problem)
		log_message(LOG_ERR, "%s", report->problem);
	g_free(upkeep->problem);
	upkeep->problem = report->problem;
	if (report->has_usage)
		upkeep->usage = report->usage;
	if (upkeep->stopped)
		return;
	if (report->has_usage && !upkeep->measured)
		handlers->measured(handlers->context, &report->usage);
	upkeep->measured |= report->has_usage;
	if (report->replaced)
		watch_store(upkeep);
	if (report->copies_lost)
		handlers->copies_lost(handlers->context);
	if (leftovers)
		handlers->recovered(handlers->context, leftovers, report->untried);
}

static void send_report(struct upkeep_report report)
{
	report.usage.removed += report.upkeep->removed;
	job_post(take_report, g_memdup2(&report, sizeof(report)));
}

static void report_progress(void *upkeep, const struct store_usage *usage)
{
	send_report((struct upkeep_report){ upkeep, *usage, .has_usage = true });
}

static bool is_replaced(const struct upkeep *upkeep)
{
	struct stat known, found;

	return fstat(upkeep->directory, &known) == 0 && stat(upkeep->store->path, &found) == 0 &&
	       (known.st_dev != found.st_dev || known.st_ino != found.st_ino);
}

static bool adopt_directory(struct upkeep *upkeep, const struct config *config, GError **error)
{
	int claim = store_claim(upkeep->store, error);
	g_autoptr(GError) open_store = NULL;

	if (claim < 0)
		return false;
	close_fd(&upkeep->directory);
	upkeep->directory = claim;
	log_message(LOG_WARNING, "the store %s was removed, and begins anew", upkeep->store->path);
	if (!store_restrict(upkeep->store, &config->access, &open_store))
		log_message(LOG_WARNING, "%s", open_store->message);
	return true;
}

static bool repair(struct upkeep *upkeep, const struct config *config, struct upkeep_report *report,
		   GError **error)
{
	int64_t id;

	if (store_highest_id(upkeep->store, &id, NULL))
		upkeep_note_id(upkeep, id);
	if (!store_repair(upkeep->store, upkeep_highest_id(upkeep), error))
		return false;
	if (!is_replaced(upkeep))
		return true;
	report->replaced = adopt_directory(upkeep, config, error);
	return report->replaced;
}

static void add_leftovers(const struct store *store, const GArray *ids, enum session_state state,
			  GArray *leftovers)
{
	for (unsigned i = ids ? ids->len : 0; i-- > 0;)
		if (store_state(store, g_array_index(ids, int64_t, i)) == state)
			g_array_append_val(leftovers, g_array_index(ids, int64_t, i));
}

/* Decoding may have failed for a cause that is gone, such as a full disk or a killed worker. */
static void list_leftovers(const struct store *store, struct upkeep_report *report)
{
	g_autoptr(GArray) ids = store_list(store, NULL);

	report->leftovers = g_array_new(false, false, sizeof(int64_t));
	add_leftovers(store, ids, SESSION_SAVED, report->leftovers);
	report->untried = report->leftovers->len;
	add_leftovers(store, ids, SESSION_FAILED, report->leftovers);
}

static struct config *current_config(struct upkeep *upkeep)
{
	HOLD(&upkeep->lock);

	return config_ref(upkeep->config);
}

static bool is_starting(struct upkeep *upkeep)
{
	if (now_ns() > upkeep->starting_until_ns ||
	    !upkeep->handlers.is_copying(upkeep->handlers.context))
		upkeep->starting_until_ns = 0;
	return upkeep->starting_until_ns;
}

/* Returns how long until the next. */
static int64_t make_pass(struct upkeep *upkeep, struct room_demand demand)
{
	AUTO(config) struct config *config = current_config(upkeep);
	const struct retention_request request = { config->store.max_age_ns, demand,
						   upkeep->held_files,	     is_starting(upkeep),
						   report_progress,	     upkeep };
	struct upkeep_report report = { upkeep, .usage.next_due_ns = TIME_MAX };
	g_autoptr(GError) broken = NULL, error = NULL;

	if (!repair(upkeep, config, &report, &broken))
		report.problem = g_strdup(broken->message);
	report.copies_lost = held_files_verify(upkeep->held_files);
	/* Not in a store that another daemon has made in the place of ours. */
	if (!is_replaced(upkeep)) {
		store_sweep(upkeep->store);
		report.has_usage =
			retention_enforce(upkeep->store, &request, &report.usage, &error);
	}
	if (error && !broken)
		log_message(LOG_WARNING, "%s", error->message);
	if (!upkeep->recovered)
		list_leftovers(upkeep->store, &report);
	upkeep->recovered = true;
	send_report(report);
	upkeep->removed += report.usage.removed;
	return MIN(report.usage.next_due_ns,
		   broken || error || request.starting ? SHORT_INTERVAL_NS : INTERVAL_NS);
}

static void make_passes(void *context)
{
	struct upkeep *upkeep = context;
	struct room_demand demand;

	while (room_begin_pass(upkeep->room, &demand)) {
		room_schedule_pass(upkeep->room, make_pass(upkeep, demand));
		room_end_pass(upkeep->room);
	}
	/* For the next daemon, if the store was emptied a moment ago. */
	if (g_file_test(upkeep->store->path, G_FILE_TEST_IS_DIR))
		store_repair(upkeep->store, upkeep_highest_id(upkeep), NULL);
}

struct upkeep *upkeep_new(sd_event *loop, const struct store *store, struct held_files *held_files,
			  struct config *config, struct upkeep_handlers handlers, GError **error)
{
	struct thread *thread = thread_new("upkeep", error);
	struct upkeep *upkeep;

	if (!thread)
		return NULL;
	upkeep = g_new(struct upkeep, 1);
	*upkeep = (struct upkeep){ loop,
				   store,
				   held_files,
				   held_files_room(held_files),
				   handlers,
				   thread,
				   .directory = open(store->path, O_PATH | O_CLOEXEC),
				   .starting_until_ns = now_ns() + LONGEST_START_NS };
	g_mutex_init(&upkeep->lock);
	upkeep_configure(upkeep, config);
	watch_store(upkeep);
	thread_run(thread, make_passes, NULL, upkeep);
	return upkeep;
}

void upkeep_configure(struct upkeep *upkeep, struct config *config)
{
	HOLD(&upkeep->lock);

	config_free(upkeep->config);
	upkeep->config = config_ref(config);
	room_set_bounds(upkeep->room, &config->store);
	room_schedule_pass(upkeep->room, 0);
}

void upkeep_stop(struct upkeep *upkeep)
{
	upkeep->stopped = true;
	upkeep->changes = sd_event_source_disable_unref(upkeep->changes);
	upkeep->pool_changes = sd_event_source_disable_unref(upkeep->pool_changes);
	room_close(upkeep->room);
}

void upkeep_free(struct upkeep *upkeep)
{
	if (!upkeep)
		return;
	thread_free(upkeep->thread);
	close_fd(&upkeep->directory);
	config_free(upkeep->config);
	g_mutex_clear(&upkeep->lock);
	g_free(upkeep->problem);
	g_free(upkeep);
}

const struct store_usage *upkeep_usage(const struct upkeep *upkeep)
{
	return &upkeep->usage;
}

const char *upkeep_problem(const struct upkeep *upkeep)
{
	return upkeep->problem;
}
