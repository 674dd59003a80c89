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

static bool spawn(struct examined_daemon *examined, const char *socket, const char *config,
		  GError **error)
{
	g_autofree char *program = daemon_path();
	g_autofree char *store = g_build_filename(examined->directory, "store", NULL);
	g_autofree char *log_path = g_build_filename(examined->directory, "log", NULL);
	const char *argv[] = { program,
			       "--trial",
			       "--store",
			       store,
			       "--socket",
			       socket,
			       config ? "--config" : NULL,
			       config,
			       NULL };
	AUTO_FD int log = open(log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (log < 0)
		return fail_errno(error, "cannot write %s", log_path);
	return g_spawn_async_with_fds(NULL, (char **)argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD,
				      end_with_parent, NULL, &examined->pid, -1, log, log, error);
}

static bool fail_with_log(struct examined_daemon *examined, GError **error)
{
	g_autofree char *log = sysfs_text("%s/log", examined->directory);
	const char *last = log ? strrchr(log, '\n') : NULL;

	examined->pid = 0;
	return fail(error, "%s", last ? last + 1 : log && *log ? log : "it ended without a word");
}

/* The socket appears when the daemon is recording. */
static bool start_own(struct examined_daemon *examined, const char *config, GError **error)
{
	g_autofree char *socket = NULL;

	examined->directory = g_dir_make_tmp("backtrail-doctor-XXXXXX", error);
	if (!examined->directory)
		return false;
	socket = g_build_filename(examined->directory, "control", NULL);
	if (!spawn(examined, socket, config, error))
		return false;
	while (!(examined->bus = daemon_connect(&(struct command){ .socket = socket }, NULL))) {
		if (waitpid(examined->pid, NULL, WNOHANG) != 0)
			return fail_with_log(examined, error);
		g_usleep(POLL_US);
	}
	return true;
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
	return (examined->bus || start_own(examined, config, error)) &&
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
