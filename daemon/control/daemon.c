#include "daemon/control/daemon.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "common/base/units.h"
#include "common/cli/control.h"
#include "daemon/capture/samples/packer.h"
#include "daemon/capture/stacks/process_stacks.h"
#include "daemon/control/control.h"
#include "daemon/control/status.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/sandbox.h"
#include "daemon/trigger/function/function_threads.h"

/* Clients are let in when the rules are armed, or after this long if one of them is slow. */
#define START_PATIENCE_NS (30 * NS_PER_S)

/* A configuration, and what it takes a disk or a name service to find out about it. */
struct settings {
	struct daemon *daemon;
	struct config *config;
	struct right_groups groups;
	GError *error;
};

static void resolve_settings(struct settings *settings)
{
	const struct access_config *access = &settings->config->access;
	g_autoptr(GError) open_store = NULL, no_user = NULL;

	settings->groups =
		(struct right_groups){ group_id(access->trigger), group_id(access->admin) };
	if (!store_restrict(settings->daemon->store, access, &open_store))
		log_message(LOG_WARNING, "%s", open_store->message);
	if (!sandbox_check_user(&settings->config->worker, &no_user))
		log_message(LOG_WARNING, "%s", no_user->message);
}

static void read_settings(void *context)
{
	struct settings *settings = context;

	settings->config = config_load(settings->daemon->options.config_path, &settings->error);
	if (settings->config)
		resolve_settings(settings);
}

static void apply_settings(struct daemon *daemon, const struct settings *settings)
{
	config_free(daemon->config);
	daemon->config = config_ref(settings->config);
	daemon->groups = settings->groups;
	if (daemon->tracker) {
		tracker_set_options(daemon->tracker, &daemon->config->history);
		tracker_want_data(daemon->tracker, spe_is_wanted(&daemon->config->capture));
	}
	sessions_configure(daemon->sessions, daemon->config);
	daemon->reloads++;
	log_message(LOG_INFO, "the configuration is reloaded");
}

static void end_reload(void *context, UNUSED uint64_t ticket, const GError *error,
		       UNUSED const char *note)
{
	g_autofree struct settings *settings = context;
	struct daemon *daemon = settings->daemon;

	g_free(daemon->reload_error);
	daemon->reload_error = error ? g_strdup(error->message) : NULL;
	if (error)
		log_message(LOG_ERR, "%s; the configuration stays as it was", error->message);
	else if (!daemon->stopping)
		apply_settings(daemon, settings);
	sd_notify(false, "READY=1");
	status_changed(daemon->status);
	config_free(settings->config);
	g_clear_error(&settings->error);
}

/* The recorder goes first, since only it can refuse. */
static void settings_read(void *context)
{
	struct settings *settings = context;

	if (settings->error || settings->daemon->stopping)
		end_reload(settings, 0, settings->error, NULL);
	else
		recorder_configure(settings->daemon->recorder, settings->config, end_reload,
				   settings);
}

static int take_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *signal,
		       void *context)
{
	struct daemon *daemon = context;
	const struct settings settings = { .daemon = daemon };

	if (signal->ssi_signo != SIGHUP)
		return sd_event_exit(daemon->loop, 0);
	sd_notify(false, "RELOADING=1");
	thread_run(daemon->chores, read_settings, settings_read,
		   g_memdup2(&settings, sizeof(settings)));
	return 0;
}

/* Before any thread is made, so that all inherit the mask. */
static bool open_loop(struct daemon *daemon, GError **error)
{
	static const int signals[] = { SIGTERM, SIGINT, SIGHUP };
	int result = sd_event_new(&daemon->loop);
	sigset_t set;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, SIGIO); /* a broken lease, which the probe thread reads */
	for (size_t i = 0; i < G_N_ELEMENTS(signals) && result >= 0; i++) {
		sigaddset(&set, signals[i]);
		sigprocmask(SIG_BLOCK, &set, NULL);
		result = sd_event_add_signal(daemon->loop, NULL, signals[i], take_signal, daemon);
	}
	errno = -result;
	return result >= 0 ? jobs_attach(daemon->loop, error)
			   : fail_errno(error, "cannot set up the main loop");
}

/* There are several descriptors for each CPU and rule. */
static void prepare_process(void)
{
	struct rlimit files;

	umask(022);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static bool open_store(struct daemon *daemon, GError **error)
{
	struct settings settings = { .daemon = daemon, .config = daemon->config };

	daemon->store = store_open(daemon->options.store_path, true, error);
	if (!daemon->store)
		return false;
	daemon->store_lock = store_claim(daemon->store, error);
	if (daemon->store_lock < 0)
		return false;
	resolve_settings(&settings);
	daemon->groups = settings.groups;
	return true;
}

static void start_history(struct daemon *daemon)
{
	g_autoptr(GError) error = NULL;

	daemon->tracker =
		tracker_start(daemon->loop, daemon->store, &daemon->config->history, &error);
	if (daemon->tracker) {
		tracker_want_data(daemon->tracker, spe_is_wanted(&daemon->config->capture));
		return;
	}
	daemon->history_problem =
		g_strconcat("no history of processes is kept: ", error->message, NULL);
	log_message(LOG_WARNING, "%s", daemon->history_problem);
}

static void frozen(void *daemon, struct incident *incident)
{
	sessions_save(((struct daemon *)daemon)->sessions, incident);
}

static void assigned(void *context, uint64_t ticket, int64_t id, const GError *error)
{
	struct daemon *daemon = context;

	if (daemon->control)
		control_assigned(daemon->control, ticket, id, error);
}

static void progressed(void *context, int64_t id)
{
	struct daemon *daemon = context;

	if (daemon->control)
		control_progressed(daemon->control, id);
	status_changed(daemon->status);
}

/* The socket appears only now, so that whoever waits for it finds the daemon recording. */
static void become_ready(void *context)
{
	struct daemon *daemon = context;

	if (daemon->control || daemon->stopping || daemon->error)
		return;
	alarm_clear(&daemon->start_deadline);
	daemon->control = control_open(daemon, &daemon->error);
	if (!daemon->control) {
		sd_event_exit(daemon->loop, 0);
		return;
	}
	log_message(LOG_INFO, "ready: the store is %s and the socket %s", daemon->store->path,
		    daemon->options.socket_path);
	sd_notify(false, "READY=1");
	status_changed(daemon->status);
}

/* Clients can then ask what holds it up. */
static void become_ready_late(void *daemon)
{
	log_message(LOG_WARNING, "the sources and rules are not all set up after %s",
		    format_duration(START_PATIENCE_NS).text);
	become_ready(daemon);
}

static void first_configured(void *context, UNUSED uint64_t ticket, UNUSED const GError *error,
			     UNUSED const char *note)
{
	struct daemon *daemon = context;

	if (daemon->control)
		log_message(LOG_INFO, "the sources and rules are now set up");
	become_ready(daemon);
}

static bool start(struct daemon *daemon, GError **error)
{
	prepare_process();
	if (!open_loop(daemon, error) || !socket_is_free(daemon->options.socket_path, error) ||
	    !open_store(daemon, error) || !(daemon->chores = thread_new("chores", error)) ||
	    !function_threads_start(error) || !stacks_start(error) || !packer_start(error))
		return false;
	start_history(daemon);
	daemon->recorder = recorder_new(
		&(struct recorder_options){ daemon->loop, daemon->tracker, daemon->history_problem,
					    daemon->application_socket, frozen, daemon },
		error);
	if (!daemon->recorder)
		return false;
	daemon->sessions = sessions_new(
		daemon->loop, daemon->store, daemon->tracker, daemon->recorder, daemon->config,
		(struct session_handlers){ assigned, progressed, daemon }, error);
	if (!daemon->sessions)
		return false;
	daemon->status = status_new(daemon);
	alarm_init(&daemon->start_deadline, daemon->loop, become_ready_late, daemon);
	alarm_set(&daemon->start_deadline, START_PATIENCE_NS);
	recorder_configure(daemon->recorder, daemon->config, first_configured, daemon);
	return true;
}

/* What was frozen is still saved. Decoding is left for the next start. */
static void stop(struct daemon *daemon)
{
	daemon->stopping = true;
	sd_notify(false, "STOPPING=1");
	sandbox_stop_all();
	alarm_clear(&daemon->start_deadline);
	if (daemon->status)
		status_stop(daemon->status);
	if (daemon->sessions)
		sessions_stop(daemon->sessions);
	if (daemon->recorder)
		recorder_stop(daemon->recorder);
	jobs_finish();
}

static void daemon_clear(struct daemon *daemon)
{
	control_free(daemon->control);
	status_free(daemon->status);
	sessions_free(daemon->sessions);
	recorder_free(daemon->recorder);
	function_threads_stop();
	stacks_stop();
	packer_stop();
	thread_free(daemon->chores);
	if (daemon->tracker && !tracker_stop(daemon->tracker)) {
		log_message(LOG_WARNING, "stopping without a copy that waits for its filesystem");
		_exit(daemon->error ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	if (daemon->tracker)
		tracker_free(daemon->tracker);
	jobs_detach();
	sd_event_unref(daemon->loop);
	close_fd(&daemon->store_lock);
	store_free(daemon->store);
	config_free(daemon->config);
	g_free(daemon->application_socket);
	g_free(daemon->history_problem);
	g_free(daemon->reload_error);
}

bool daemon_run(const struct daemon_options *options, struct config *config, GError **error)
{
	struct daemon daemon = {
		.options = *options,
		.application_socket =
			g_strconcat(options->socket_path, APPLICATION_SOCKET_SUFFIX, NULL),
		.started_ns = now_ns(),
		.config = config_ref(config),
		.store_lock = -1,
	};

	if (start(&daemon, &daemon.error) && (errno = -sd_event_loop(daemon.loop)) > 0)
		set_error_errno(&daemon.error, "the main loop failed");
	stop(&daemon);
	daemon_clear(&daemon);
	if (daemon.error)
		g_propagate_error(error, daemon.error);
	return !daemon.error;
}
