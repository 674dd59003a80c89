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

static bool spawn(struct patient *patient, const char *socket, const char *config, GError **error)
{
	g_autofree char *program = daemon_path();
	g_autofree char *store = g_build_filename(patient->directory, "store", NULL);
	g_autofree char *log_path = g_build_filename(patient->directory, "log", NULL);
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
				      end_with_parent, NULL, &patient->pid, -1, log, log, error);
}

static bool fail_with_log(struct patient *patient, GError **error)
{
	g_autofree char *log = sysfs_text("%s/log", patient->directory);
	const char *last = log ? strrchr(log, '\n') : NULL;

	patient->pid = 0;
	return fail(error, "%s", last ? last + 1 : log && *log ? log : "it ended without a word");
}

/* The socket appears when the daemon is recording. */
static bool start_own(struct patient *patient, const char *config, GError **error)
{
	g_autofree char *socket = NULL;

	patient->directory = g_dir_make_tmp("backtrail-doctor-XXXXXX", error);
	if (!patient->directory)
		return false;
	socket = g_build_filename(patient->directory, "control", NULL);
	if (!spawn(patient, socket, config, error))
		return false;
	while (!(patient->bus = daemon_connect(&(struct command){ .socket = socket }, NULL))) {
		if (waitpid(patient->pid, NULL, WNOHANG) != 0)
			return fail_with_log(patient, error);
		g_usleep(POLL_US);
	}
	return true;
}

struct patient *patient_admit(const struct command *command, const char *config, GError **error)
{
	AUTO(patient) struct patient *patient = g_new0(struct patient, 1);

	patient->bus = daemon_connect(command, NULL);
	if (patient->bus && config) {
		set_error(error, 0,
			  "one is running already, with its own configuration; stop it to try %s",
			  config);
		return NULL;
	}
	return (patient->bus || start_own(patient, config, error)) &&
			       patient_refresh(patient, error)
		       ? g_steal_pointer(&patient)
		       : NULL;
}

void patient_free(struct patient *patient)
{
	sd_bus_close_unref(patient->bus);
	if (patient->pid && kill(patient->pid, SIGTERM) == 0)
		waitpid(patient->pid, NULL, 0);
	if (patient->directory)
		remove_tree(patient->directory, NULL);
	json_object_put(patient->status);
	g_free(patient->directory);
	g_free(patient);
}

bool patient_refresh(struct patient *patient, GError **error)
{
	json_object_put(patient->status);
	patient->status = daemon_status(patient->bus, error);
	return patient->status;
}

const char *text_in(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key)) ?: "";
}

int64_t number_in(json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

bool patient_is_sampled(const struct patient *patient)
{
	return number_in(patient->status, "frequency");
}

json_object *patient_cpu(const struct patient *patient, int index)
{
	json_object *cpus = json_object_object_get(patient->status, "cpus");

	return json_object_is_type(cpus, json_type_array)
		       ? json_object_array_get_idx(cpus, (size_t)index)
		       : NULL;
}

int patient_take_cpu(const struct patient *patient)
{
	json_object *cpu;

	for (int index = 0; (cpu = patient_cpu(patient, index)); index++) {
		cpu_set_t only = { 0 };

		CPU_SET((size_t)number_in(cpu, "cpu"), &only);
		if (strcmp(text_in(cpu, "state"), "recording") == 0 &&
		    sched_setaffinity(0, sizeof(only), &only) == 0)
			return index;
	}
	return -1;
}
