#include "client/doctor/report/rig.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/base/worker_path.h"
#include "common/session/calls_table.h"

/* Small rings wrap soon and decode quickly. One that holds more than the workload needs more. */
#define OWN_RING_SIZE (256 * KIB)
#define SHARED_RING_SIZE MIB
#define LEAST_RING_PAGES 16
/* What capture.memory pays for with two CPUs, on any sink. */
#define RING_COPIES 4
/* The longest of the least periods that units have. */
#define SPE_PERIOD 4096

struct rig *rig_new(const char *config, GError **error)
{
	struct workspace *workspace = workspace_new(error);
	struct rig *rig;

	if (!workspace)
		return NULL;
	rig = g_new(struct rig, 1);
	*rig = (struct rig){ workspace, config,
			     .why_no_scope = g_strdup(workspace->why_no_cgroup) };
	return rig;
}

void rig_end(struct rig *rig)
{
	g_clear_pointer(&rig->session, session_free);
	g_clear_pointer(&rig->workload, workload_free);
}

static void stop_daemon(struct rig *rig)
{
	rig_end(rig);
	g_clear_pointer(&rig->store, store_free);
	g_clear_pointer(&rig->daemon, examined_daemon_free);
	rig->view = VIEW_NOTHING;
}

void rig_free(struct rig *rig)
{
	stop_daemon(rig);
	workspace_free(rig->workspace);
	g_free(rig->why_no_scope);
	g_free(rig);
}

static void narrow_capture(const struct rig *rig, enum rig_view view, json_object *capture)
{
	const size_t ring =
		MAX(rig->is_scoped && view == VIEW_WORKLOAD ? OWN_RING_SIZE : SHARED_RING_SIZE,
		    LEAST_RING_PAGES * (size_t)sysconf(_SC_PAGESIZE));
	json_object *cpus = json_set_array(capture, "cpus");

	for (int i = 0; i < rig->n_cpus; i++)
		json_object_array_add(cpus, json_object_new_int(rig->cpus[i]));
	json_set_count(capture, "memory", RING_COPIES * ring);
	json_set_bool(capture, "kernel", view == VIEW_WORKLOAD_KERNEL);
	json_set_bool(capture, "guests", false);
	if (rig->is_scoped)
		json_set_text(json_set_object(capture, "scope"), "cgroup", rig->workspace->cgroup);
}

/* JSON is YAML. Of the machine's programs, only those as small as the workload are copied. */
static char *settings_for(const struct rig *rig, enum rig_view view)
{
	g_autoptr(json_object) settings = json_object_new_object();
	json_object *capture = json_set_object(settings, "capture"), *history, *rule;
	json_object *store = json_set_object(settings, "store");

	json_set_text(capture, "mode", view == VIEW_SPE ? "sampled" : "trace");
	json_set_text(capture, "spe", "off");
	/* The store lasts a minute, and the report's file is made from it at the end. */
	json_set_text(store, "max_size", "none");
	json_set_text(store, "max_age", "none");
	if (view == VIEW_CONFIGURED)
		return g_strdup(json_line(settings));
	if (view == VIEW_SPE) {
		json_set_bool(capture, "kernel", false);
		json_set_int(json_set_object(capture, "spe"), "period", SPE_PERIOD);
	} else {
		narrow_capture(rig, view, capture);
	}
	history = json_set_object(settings, "history");
	json_set_text(history, "image_quota", "256M");
	json_set_text(history, "max_image_size", "8K");
	if (view == VIEW_WORKLOAD) {
		rule = json_append_object(json_set_array(settings, "triggers"));
		json_set_text(rule, "name", "crash");
		json_set_text(rule, "signal", "SIGSEGV");
		json_set_text(rule, "process", WORKLOAD_NAME);
	}
	return g_strdup(json_line(settings));
}

static bool is_recording(json_object *cpu)
{
	return strcmp(text_in(cpu, "state"), "recording") == 0;
}

static bool start_daemon(struct rig *rig, enum rig_view view, GError **error)
{
	g_autofree char *settings = NULL;

	stop_daemon(rig);
	rig->is_scoped =
		!rig->why_no_scope && (view == VIEW_WORKLOAD || view == VIEW_WORKLOAD_KERNEL);
	settings = settings_for(rig, view);
	rig->daemon = examined_daemon_start(&(struct trial_options){ rig->workspace->directory,
								     rig->config, settings,
								     rig->workspace->lease },
					    error);
	if (rig->daemon)
		rig->store = store_open(examined_daemon_store(rig->daemon), false, error);
	if (rig->store)
		rig->view = view;
	return rig->store;
}

bool rig_set_view(struct rig *rig, enum rig_view view, GError **error)
{
	if (view == rig->view)
		return true;
	if (!start_daemon(rig, view, error))
		return false;
	if (!rig->is_scoped || number_in(rig->daemon->status, "recording"))
		return true;
	rig->why_no_scope = g_strdup(text_in(rig->daemon->status, "reason"));
	return start_daemon(rig, view, error);
}

/* The last ones, since the first tend to take the machine's interrupts. */
bool rig_choose_cpus(struct rig *rig, GError **error)
{
	cpu_set_t allowed = { 0 };
	json_object *cpu;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int i = 0; (cpu = examined_daemon_cpu(rig->daemon, i)); i++) {
		if (!is_recording(cpu) || !cpu_in((int)number_in(cpu, "cpu"), &allowed))
			continue;
		rig->cpus[1] = rig->cpus[0];
		rig->cpus[0] = (int)number_in(cpu, "cpu");
		rig->n_cpus = MIN(rig->n_cpus + 1, RIG_CPUS);
	}
	return rig->n_cpus || fail(error, "%s",
				   number_in(rig->daemon->status, "recording")
					   ? "doctor may run on no CPU that is recorded"
					   : text_in(rig->daemon->status, "reason"));
}

json_object *rig_cpu_status(const struct rig *rig)
{
	json_object *cpu;

	for (int i = 0; (cpu = examined_daemon_cpu(rig->daemon, i)); i++)
		if (number_in(cpu, "cpu") == rig->cpus[0])
			break;
	return cpu;
}

static bool resume(struct rig *rig, GError **error)
{
	json_object *cpu;

	if (!daemon_switch(rig->daemon->bus, -1, error) ||
	    !examined_daemon_refresh(rig->daemon, error))
		return false;
	for (int i = 0; (cpu = examined_daemon_cpu(rig->daemon, i)); i++)
		if (!is_recording(cpu))
			return fail(error, "CPU %s is not recorded: %s", text_in(cpu, "cpu"),
				    text_in(cpu, "reason"));
	return true;
}

/* The process is traced only once it has shed all of doctor's code. */
bool rig_begin(struct rig *rig, enum rig_view view, GError **error)
{
	rig_end(rig);
	if (!rig_set_view(rig, view, error) || !daemon_switch(rig->daemon->bus, 0, error))
		return false;
	rig->workload = workload_start(rig->cpus[0], error);
	return rig->workload &&
	       (!rig->is_scoped || workspace_admit(rig->workspace, rig->workload->pid, error)) &&
	       resume(rig, error);
}

bool rig_snapshot(struct rig *rig, int64_t *ret_id, GError **error)
{
	return daemon_trigger(rig->daemon->bus, "backtrail doctor", 0, ret_id, error);
}

bool rig_open_session(struct rig *rig, int64_t id, GError **error)
{
	g_autofree char *state = daemon_wait(rig->daemon->bus, id, true, error);

	g_clear_pointer(&rig->session, session_free);
	if (state && !*error)
		rig->session = session_open_id(rig->store, id, error);
	return rig->session && calls_table_add(rig->session, error);
}

char *run_worker_verb(const struct store *store, const char *const *words, GError **error)
{
	g_autofree char *program = worker_path(), *output = NULL, *errors = NULL;
	g_autoptr(GPtrArray) argv = g_ptr_array_new();
	int status;

	g_ptr_array_add(argv, program);
	g_ptr_array_add(argv, "--store");
	g_ptr_array_add(argv, store->path);
	do
		g_ptr_array_add(argv, (char *)*words);
	while (*words++);
	if (!g_spawn_sync(NULL, (char **)argv->pdata, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output,
			  &errors, &status, error))
		return NULL;
	if (status == 0)
		return g_steal_pointer(&output);
	set_error(error, 0, "%s", *errors ? g_strchomp(errors) : "the worker ended without a word");
	return NULL;
}
