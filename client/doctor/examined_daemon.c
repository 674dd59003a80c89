#include "client/doctor/examined_daemon.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/base/worker_path.h"

#define POLL_US 20000

static void end_with_parent(UNUSED void *context)
{
	prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static void add_option(GPtrArray *argv, const char *name, const char *value)
{
	if (!value)
		return;
	g_ptr_array_add(argv, (char *)name);
	g_ptr_array_add(argv, (char *)value);
}

static bool spawn(struct examined_daemon *examined, const char *socket,
		  const struct trial_options *options, GError **error)
{
	g_autofree char *program = daemon_path();
	g_autofree char *store = g_build_filename(options->directory, "store", NULL);
	g_autofree char *log_path = g_build_filename(options->directory, "log", NULL);
	g_autoptr(GPtrArray) argv = g_ptr_array_new();
	AUTO_FD int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (log < 0)
		return fail_errno(error, "cannot write %s", log_path);
	add_option(argv, program, "--trial");
	add_option(argv, "--store", store);
	add_option(argv, "--socket", socket);
	add_option(argv, "--config", options->config);
	add_option(argv, "--settings", options->settings);
	g_ptr_array_add(argv, NULL);
	return g_spawn_async_with_fds(NULL, (char **)argv->pdata, NULL, G_SPAWN_DO_NOT_REAP_CHILD,
				      end_with_parent, NULL, &examined->pid, options->held_fd, log,
				      log, error);
}

static bool fail_with_log(struct examined_daemon *examined, const char *directory, GError **error)
{
	g_autofree char *log = sysfs_text("%s/log", directory);
	const char *last = log ? strrchr(log, '\n') : NULL;

	examined->pid = 0;
	return fail(error, "%s", last ? last + 1 : log && *log ? log : "it ended without a word");
}

/* The socket appears when the daemon is recording. */
static bool start_own(struct examined_daemon *examined, const struct trial_options *options,
		      GError **error)
{
	g_autofree char *socket = g_build_filename(options->directory, "control", NULL);

	if (!spawn(examined, socket, options, error))
		return false;
	while (!(examined->bus = daemon_connect(&(struct command){ .socket = socket }, NULL))) {
		if (waitpid(examined->pid, NULL, WNOHANG) != 0)
			return fail_with_log(examined, options->directory, error);
		g_usleep(POLL_US);
	}
	return true;
}

struct examined_daemon *examined_daemon_start(const struct trial_options *options, GError **error)
{
	AUTO(examined_daemon) struct examined_daemon *examined = g_new0(struct examined_daemon, 1);

	return start_own(examined, options, error) && examined_daemon_refresh(examined, error)
		       ? g_steal_pointer(&examined)
		       : NULL;
}

bool trial_config_is_valid(const char *config, GError **error)
{
	g_autofree char *program = daemon_path(), *errors = NULL;
	const char *argv[] = { program, "--check-config", config ? "--config" : NULL, config,
			       NULL };
	int status;

	return g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL,
			    &errors, &status, error) &&
	       (status == 0 || fail(error, "%s", g_strchomp(errors)));
}

static bool start_in_own_directory(struct examined_daemon *examined, const char *config,
				   GError **error)
{
	examined->directory = g_dir_make_tmp("backtrail-doctor-XXXXXX", error);
	return examined->directory &&
	       start_own(examined,
			 &(struct trial_options){ examined->directory, config, .held_fd = -1 },
			 error);
}

struct examined_daemon *examined_daemon_open(const struct command *command, const char *config,
					     GError **error)
{
	AUTO(examined_daemon) struct examined_daemon *examined = g_new0(struct examined_daemon, 1);

	examined->bus = daemon_connect(command, NULL);
	if (examined->bus && config) {
		set_error(error, 0,
			  "one is running already, with its own configuration; stop it to try %s",
			  config);
		return NULL;
	}
	return (examined->bus || start_in_own_directory(examined, config, error)) &&
			       examined_daemon_refresh(examined, error)
		       ? g_steal_pointer(&examined)
		       : NULL;
}

void examined_daemon_free(struct examined_daemon *examined)
{
	sd_bus_close_unref(examined->bus);
	if (examined->pid && kill(examined->pid, SIGTERM) == 0)
		waitpid(examined->pid, NULL, 0);
	if (examined->directory)
		remove_tree(examined->directory, NULL);
	json_object_put(examined->status);
	g_free(examined->directory);
	g_free(examined);
}

bool examined_daemon_refresh(struct examined_daemon *examined, GError **error)
{
	json_object_put(examined->status);
	examined->status = daemon_status(examined->bus, error);
	return examined->status;
}

const char *text_in(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key)) ?: "";
}

int64_t number_in(json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

const char *examined_daemon_store(const struct examined_daemon *examined)
{
	return text_in(json_object_object_get(examined->status, "store"), "path");
}

bool examined_daemon_is_sampled(const struct examined_daemon *examined)
{
	return number_in(examined->status, "frequency");
}

json_object *examined_daemon_cpu(const struct examined_daemon *examined, int index)
{
	json_object *cpus = json_object_object_get(examined->status, "cpus");

	return json_object_is_type(cpus, json_type_array)
		       ? json_object_array_get_idx(cpus, (size_t)index)
		       : NULL;
}

int examined_daemon_take_cpu(const struct examined_daemon *examined)
{
	json_object *cpu;

	for (int index = 0; (cpu = examined_daemon_cpu(examined, index)); index++) {
		cpu_set_t only = { 0 };

		CPU_SET((size_t)number_in(cpu, "cpu"), &only);
		if (strcmp(text_in(cpu, "state"), "recording") == 0 &&
		    sched_setaffinity(0, sizeof(only), &only) == 0)
			return index;
	}
	return -1;
}

json_object *examined_daemon_source(const struct examined_daemon *examined, const char *kind)
{
	json_object *sources = json_object_object_get(examined->status, "sources"), *source = NULL;

	for (size_t i = 0; sources && (source = json_object_array_get_idx(sources, i)); i++)
		if (strcmp(text_in(source, "kind"), kind) == 0)
			break;
	return source;
}
