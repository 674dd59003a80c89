#include "daemon/control/status.h"

#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "daemon/control/metrics.h"
#include "daemon/control/reach.h"
#include "daemon/runtime/kernel_features.h"
#include "daemon/runtime/log.h"

#define MIN_INTERVAL_NS (20 * NS_PER_MS)
#define METRICS_INTERVAL_NS (15 * NS_PER_S)
#define METRICS_DELAY_NS (100 * NS_PER_MS)
#define METRICS_NAME "backtrail.prom"

struct waiter {
	void (*take)(void *context, json_object *status);
	void *context;
};

struct status {
	struct daemon *daemon;
	GArray *waiting, *served; /* the second is NULL unless the status is being read */
	int64_t last_read_ns;
	struct alarm read, metrics;

	/* While `writing`, these belong to the thread that does so. */
	bool writing;
	char *path, *text, *written_path, *write_error;
};

static int64_t cpu_time(int who)
{
	struct rusage usage = { 0 };

	getrusage((__rusage_who_t)who, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NS_PER_S +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * NS_PER_US;
}

static uint64_t resident_bytes(void)
{
	g_autofree char *sizes = sysfs_text("/proc/self/statm");
	const char *second = sizes ? strchr(sizes, ' ') : NULL;

	return second ? g_ascii_strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

static void add_daemon(const struct daemon *daemon, json_object *status)
{
	json_object *own = json_set_object(status, "daemon");
	json_object *config = json_set_object(status, "config");

	json_set_text(own, "version", PACKAGE_VERSION);
	json_set_int(own, "pid", getpid());
	json_set_int(own, "uptime_ns", now_ns() - daemon->started_ns);
	json_set_int(own, "cpu_ns", cpu_time(RUSAGE_SELF));
	json_set_int(own, "worker_cpu_ns", cpu_time(RUSAGE_CHILDREN));
	json_set_count(own, "resident_bytes", resident_bytes());
	json_set_text(config, "path", daemon->options.config_path ?: CONFIG_PATH);
	json_set_count(config, "reloads", daemon->reloads);
	json_set_text(config, "error", daemon->reload_error);
}

static void add_history(const struct daemon *daemon, json_object *status)
{
	json_object *history = json_set_object(status, "history");
	struct tracker_status tracked = { 0 };

	if (daemon->tracker)
		tracker_get_status(daemon->tracker, &tracked);
	json_set_text(history, "problem", daemon->history_problem);
	json_set_count(history, "cpus", tracked.cpus);
	json_set_count(history, "processes", tracked.processes);
	json_set_count(history, "threads", tracked.threads);
	json_set_count(history, "records", tracked.records);
	json_set_count(history, "lost_records", tracked.lost_records);
	json_set_count(history, "scans", tracked.scans);
	json_set_count(history, "log_size", tracked.log_size);
	json_set_int(history, "log_span_ns", tracked.log_span_ns);
	json_set_count(history, "images", tracked.images);
	json_set_count(history, "image_bytes", tracked.image_bytes);
	json_set_count(history, "images_pending", tracked.images_pending);
	json_set_count(history, "images_missing", tracked.images_missing);
}

static void schedule_read(struct status *status)
{
	if (status->waiting->len && !status->served)
		alarm_hasten(&status->read, status->last_read_ns + MIN_INTERVAL_NS - now_ns());
}

static void complete(void *context, json_object *recorded)
{
	struct status *status = context;
	g_autoptr(GArray) served = g_steal_pointer(&status->served);

	json_set_int(recorded, "version", STATUS_VERSION);
	reach_add_warnings(recorded);
	add_history(status->daemon, recorded);
	sessions_status(status->daemon->sessions, recorded);
	add_daemon(status->daemon, recorded);
	kernel_features_status(recorded);
	for (unsigned i = 0; i < served->len; i++) {
		const struct waiter *waiter = &g_array_index(served, struct waiter, i);

		waiter->take(waiter->context, recorded);
	}
	json_object_put(recorded);
	status->last_read_ns = now_ns();
	schedule_read(status);
}

static void start_reading(void *context)
{
	struct status *status = context;

	status->served = status->waiting;
	status->waiting = g_array_new(false, false, sizeof(struct waiter));
	recorder_status(status->daemon->recorder, complete, status);
}

void status_request(struct status *status, void (*take)(void *context, json_object *status),
		    void *context)
{
	g_array_append_vals(status->waiting, &(struct waiter){ take, context }, 1);
	schedule_read(status);
}

static void write_metrics(void *context)
{
	struct status *status = context;
	g_autoptr(GError) error = NULL;

	if (status->written_path && strcmp(status->written_path, status->path) != 0)
		unlink(status->written_path);
	g_clear_pointer(&status->written_path, g_free);
	if (*status->path && g_file_set_contents_full(status->path, status->text, -1,
						      G_FILE_SET_CONTENTS_CONSISTENT, 0644, &error))
		status->written_path = g_strdup(status->path);
	if (error && !status->write_error)
		log_message(LOG_WARNING, "cannot write the metrics: %s", error->message);
	g_free(status->write_error);
	status->write_error = error ? g_strdup(error->message) : NULL;
}

static void metrics_written(void *context)
{
	struct status *status = context;

	g_clear_pointer(&status->path, g_free);
	g_clear_pointer(&status->text, g_free);
	status->writing = false;
}

static void tell_systemd(json_object *current)
{
	const char *reason = json_object_get_string(json_object_object_get(current, "reason"));
	g_autofree char *safe = text_escape(reason ?: "recording");

	sd_notifyf(false, "STATUS=%s", safe);
}

static void publish(void *context, json_object *current)
{
	struct status *status = context;
	const struct daemon *daemon = status->daemon;
	g_autofree char *directory = g_path_get_dirname(daemon->options.socket_path);

	alarm_hasten(&status->metrics, status->writing ? NS_PER_S : METRICS_INTERVAL_NS);
	if (status->writing || daemon->stopping)
		return;
	tell_systemd(current);
	status->writing = true;
	status->text = metrics_format(current);
	status->path = g_strdup(daemon->config->metrics_file)
			       ?: g_build_filename(directory, METRICS_NAME, NULL);
	thread_run(daemon->chores, write_metrics, metrics_written, status);
}

static void refresh_metrics(void *status)
{
	status_request(status, publish, status);
}

void status_changed(struct status *status)
{
	alarm_hasten(&status->metrics, METRICS_DELAY_NS);
}

struct status *status_new(struct daemon *daemon)
{
	struct status *status = g_new0(struct status, 1);

	status->daemon = daemon;
	status->waiting = g_array_new(false, false, sizeof(struct waiter));
	alarm_init(&status->read, daemon->loop, start_reading, status);
	alarm_init(&status->metrics, daemon->loop, refresh_metrics, status);
	return status;
}

void status_stop(struct status *status)
{
	alarm_clear(&status->read);
	alarm_clear(&status->metrics);
	/* Those who wait are answered, so that they can let go of what they hold. */
	if (status->served)
		g_array_append_vals(status->served, status->waiting->data, status->waiting->len);
	else
		start_reading(status);
	g_array_set_size(status->waiting, 0);
}

void status_free(struct status *status)
{
	if (!status)
		return;
	if (status->written_path)
		unlink(status->written_path);
	g_array_unref(status->waiting);
	g_free(status->written_path);
	g_free(status->write_error);
	g_free(status);
}
