#include "daemon/trigger/recorder.h"

#include <errno.h>
#include <systemd/sd-daemon.h>

#include "daemon/capture/capture.h"
#include "daemon/capture/coresight/hardware.h"
#include "daemon/capture/counters/counters.h"
#include "daemon/runtime/alarm.h"
#include "daemon/runtime/hotplug.h"
#include "daemon/runtime/kernel_features.h"
#include "daemon/runtime/log.h"
#include "daemon/runtime/tracefs.h"
#include "daemon/trigger/rules.h"

#define HEARTBEAT_NS (2 * NS_PER_S)
/* CPUs and drivers come in bursts. */
#define SETTLING_NS (100 * NS_PER_MS)
#define SHORTAGE_RETRY_NS (30 * NS_PER_S)
#define LONGEST_START_NS (5 * NS_PER_S)
#define START_CHECK_US 5000
#define NOTES_OF_GATE 256

struct recorder {
	struct recorder_options options;
	struct thread *freezer, *setup, *inquirer;
	struct realtime_pool *pool;
	struct counters *counters;

	/* The main thread's. */
	struct hotplug *hotplug;
	struct alarm heartbeat, resume, settled;
	int64_t resume_at;
	unsigned notes_expected; /* in the capture's status */
	struct host_state host;	 /* lent to the freeze thread while `beating` */
	bool beating, realtime, stopped;

	/* The setup thread's. */
	struct rules *rules;
	struct config *config;
	struct scope_watch *scope; /* or NULL */
	/* For the decoder's stays. Turning a tracepoint on or off rewrites the kernel's code, which
	 * older trace would no longer match, so they are held throughout. */
	struct tracepoint_hold switches, execs;
	atomic_bool short_of_memory; /* the capture is not what `config` asks for */

	/* The freeze thread's. The setup thread, which has the capture swapped, may read that
	 * pointer. */
	struct capture *capture;
	struct gate gate;
	uint64_t switch_tracepoint, exec_tracepoint;
	bool paused;
};

/* Each call that goes to another thread has a struct of its own, for what it takes there and back.
 */
#define ON_HEAP(value) g_memdup2(&(value), sizeof(value))

struct reply {
	recorder_answer_fn *answer;
	void *context;
	uint64_t ticket;
	GError *error;
	char *note;
};

static void send_reply(struct reply *reply)
{
	if (reply->answer)
		reply->answer(reply->context, reply->ticket, reply->error, reply->note);
	g_clear_error(&reply->error);
	g_free(reply->note);
}

static void freeze(void *context, int cpu, int pid)
{
	struct recorder *recorder = context;

	if (recorder->capture)
		capture_freeze(recorder->capture, cpu, pid);
}

static struct snapshot *collect(void *context, enum snapshot_place place)
{
	struct recorder *recorder = context;

	return recorder->capture ? capture_collect(recorder->capture, place) : snapshot_new(place);
}

static struct snapshot_sizes snapshot_sizes(void *context)
{
	struct recorder *recorder = context;

	return recorder->capture ? capture_snapshot_sizes(recorder->capture)
				 : (struct snapshot_sizes){ 0 };
}

static void follow_pause_plans(void *context)
{
	struct recorder *recorder = context;

	if (recorder->capture)
		capture_pause_plans_changed(recorder->capture);
}

struct incident_job {
	struct recorder *recorder;
	struct incident *incident;
};

static void post_incident(job_fn *work, struct recorder *recorder, struct incident *incident)
{
	const struct incident_job job = { recorder, incident };

	job_post(work, ON_HEAP(job));
}

static void cut_history(void *context)
{
	g_autofree struct incident_job *job = context;

	incident_cut(job->incident, job->recorder->options.tracker);
}

static void cut(void *context, struct incident *incident)
{
	struct recorder *recorder = context;

	incident->counters = counters_freeze(recorder->counters);
	post_incident(cut_history, recorder, incident);
}

static void hand_over(void *context)
{
	g_autofree struct incident_job *job = context;
	const struct recorder_options *options = &job->recorder->options;

	options->frozen(options->context, job->incident);
}

static void save(void *recorder, struct incident *incident)
{
	post_incident(hand_over, recorder, incident);
}

/* On the main thread, since unmapping a snapshot takes long. */
static void free_incident(void *context)
{
	g_autofree struct incident_job *job = context;

	incident_free(job->incident);
}

static void discard(void *recorder, struct incident *incident)
{
	post_incident(free_incident, recorder, incident);
}

static void update_gate(struct recorder *recorder)
{
	if (!recorder->capture)
		recorder->gate.closed = "the daemon is starting or stopping";
	else if (recorder->paused)
		recorder->gate.closed = "recording is paused; 'backtrail resume' ends that";
	else
		recorder->gate.closed = recorder->options.history_problem;
}

struct capture_swap {
	struct recorder *recorder;
	struct capture *capture; /* NULL to record nothing */
};

static void swap_capture(void *context)
{
	const struct capture_swap *swap = context;
	struct recorder *recorder = swap->recorder;

	if (swap->capture)
		capture_start(swap->capture, recorder->capture, recorder->paused);
	else
		capture_free(recorder->capture);
	recorder->capture = swap->capture;
	recorder->switch_tracepoint = recorder->switches.id;
	recorder->exec_tracepoint = recorder->execs.id;
	update_gate(recorder);
}

static int64_t perf_now(const void *tracker)
{
	return tracker_now(tracker);
}

static void find_cpus(const void *tracker, int pid, cpu_set_t *cpus)
{
	tracker_find_cpus(tracker, pid, cpus);
}

/* The setup thread waits meanwhile. */
static void move_scope(void *context)
{
	struct recorder *recorder = context;

	if (recorder->capture && recorder->scope)
		capture_scope_changed(recorder->capture, scope_watch_place(recorder->scope));
}

static void scope_changed(void *context)
{
	thread_call(((struct recorder *)context)->freezer, move_scope, context);
}

static void hold_worker_tracepoints(struct recorder *recorder)
{
	if (!recorder->execs.id)
		recorder->execs = tracepoint_hold("sched:sched_process_exec");
	if (recorder->execs.id && !recorder->switches.id)
		recorder->switches = tracepoint_hold("sched:sched_switch");
}

struct settling_check {
	const struct recorder *recorder;
	bool is_settling;
};

static void check_settling(void *context)
{
	struct settling_check *check = context;

	check->is_settling = capture_is_settling(check->recorder->capture);
}

/* So that whoever hears that the daemon has started or reloaded finds it recording. */
static void await_capture(const struct recorder *recorder)
{
	const int64_t deadline = now_ns() + LONGEST_START_NS;
	struct settling_check check = { .recorder = recorder };

	for (;;) {
		thread_call(recorder->freezer, check_settling, &check);
		if (!check.is_settling || now_ns() > deadline)
			return;
		g_usleep(START_CHECK_US);
	}
}

/* A capture that has memory does not give way to one that got none. */
static bool rebuild_capture(struct recorder *recorder, const struct config *config, unsigned kinds,
			    GError **error)
{
	const bool has_new_scope = kinds & SOURCE_BIT(SOURCE_TRACE);
	AUTO(scope_watch)
	struct scope_watch *scope =
		has_new_scope && config->capture.scope.kind != SCOPE_IS_HOST
			? scope_watch_new(&config->capture.scope, recorder->setup, scope_changed,
					  recorder)
			: NULL;
	const struct capture_setup setup = {
		.sys = "/sys",
		.config = config->capture,
		.thread = recorder->freezer,
		.pool = recorder->pool,
		.scope = scope ? scope_watch_place(scope) : NULL,
		.pause_plans = recorder->gate.pause_plans,
		.now = perf_now,
		.find_cpus = find_cpus,
		.clock = recorder->options.tracker,
		.problem = recorder->options.history_problem,
	};
	struct capture *capture = capture_new(&setup, kinds);
	const char *shortage = capture_shortage(capture);

	if (shortage && recorder->capture && !capture_shortage(recorder->capture)) {
		set_error(error, ENOMEM, "%s", shortage);
		capture_free(capture);
		return false;
	}
	recorder->short_of_memory = shortage;
	if (config->capture.mode != MODE_SAMPLED)
		hold_worker_tracepoints(recorder);
	if (has_new_scope) {
		scope_watch_free(recorder->scope);
		recorder->scope = g_steal_pointer(&scope);
	}
	thread_call(recorder->freezer, swap_capture, &(struct capture_swap){ recorder, capture });
	await_capture(recorder);
	return true;
}

struct configure_job {
	struct recorder *recorder;
	struct config *config;
	struct reply reply;
};

static void configure(void *context)
{
	struct configure_job *job = context;
	struct recorder *recorder = job->recorder;

	if ((!recorder->config || recorder->short_of_memory ||
	     !capture_config_equal(&recorder->config->capture, &job->config->capture)) &&
	    !rebuild_capture(recorder, job->config, ALL_SOURCES, &job->reply.error))
		return;
	config_free(recorder->config);
	recorder->config = config_ref(job->config);
	counters_configure(recorder->counters, recorder->config);
	if (!recorder->rules)
		recorder->rules = rules_new(&recorder->gate, recorder->setup,
					    recorder->options.application_socket);
	rules_configure(recorder->rules, recorder->config);
}

static void configured(void *context)
{
	g_autofree struct configure_job *job = context;

	send_reply(&job->reply);
	config_free(job->config);
}

void recorder_configure(struct recorder *recorder, struct config *config,
			recorder_answer_fn *answer, void *context)
{
	const struct configure_job job = { recorder,
					   config_ref(config),
					   { answer, .context = context } };

	thread_run(recorder->setup, configure, configured, ON_HEAP(job));
}

struct pause_job {
	struct recorder *recorder;
	bool paused;
	job_fn *done; /* or NULL */
	void *context;
};

static void set_paused(void *context)
{
	const struct pause_job *job = context;
	struct recorder *recorder = job->recorder;

	recorder->paused = job->paused;
	counters_set_paused(recorder->counters, recorder->paused);
	if (recorder->capture)
		capture_set_paused(recorder->capture, recorder->paused);
	update_gate(recorder);
}

static void pause_changed(void *context)
{
	g_autofree struct pause_job *job = context;

	if (job->done)
		job->done(job->context);
}

static void change_pause(struct pause_job job, int64_t resume_in_ns)
{
	struct recorder *recorder = job.recorder;

	recorder->resume_at = resume_in_ns == TIME_MAX ? TIME_MAX : now_ns() + resume_in_ns;
	alarm_set(&recorder->resume, resume_in_ns);
	thread_run(recorder->freezer, set_paused, pause_changed, ON_HEAP(job));
}

void recorder_pause(struct recorder *recorder, int64_t duration_ns, job_fn *done, void *context)
{
	change_pause((struct pause_job){ recorder, true, done, context }, duration_ns);
}

void recorder_resume(struct recorder *recorder, job_fn *done, void *context)
{
	change_pause((struct pause_job){ recorder, false, done, context }, TIME_MAX);
}

static void pause_ended(void *recorder)
{
	recorder_resume(recorder, NULL, NULL);
}

struct snapshot_job {
	struct gate *gate;
	struct trigger trigger;
	bool limited;
	struct reply reply;
};

static void request_snapshot(void *context)
{
	struct snapshot_job *job = context;
	const char *refusal = gate_request(job->gate, &job->trigger, job->limited);

	if (refusal)
		set_error(&job->reply.error, 0, "no snapshot was taken: %s", refusal);
}

static void snapshot_requested(void *context)
{
	g_autofree struct snapshot_job *job = context;

	send_reply(&job->reply);
	trigger_clear(&job->trigger);
}

void recorder_trigger(struct recorder *recorder, const char *reason, struct subject subject,
		      uint64_t ticket, bool limited, recorder_answer_fn *answer, void *context)
{
	const struct trigger trigger = { g_strdup(MANUAL_RULE),
					 *reason ? g_strdup(reason) : NULL,
					 subject.tid,
					 -1,
					 now_ns(),
					 subject.pid,
					 .ticket = ticket };
	const struct snapshot_job job = {
		&recorder->gate, trigger, limited, { answer, context, .ticket = ticket }
	};

	thread_run(recorder->freezer, request_snapshot, snapshot_requested, ON_HEAP(job));
}

struct arm_job {
	struct recorder *recorder;
	char *rule, *reason;
	struct reply reply;
};

static void arm(void *context)
{
	struct arm_job *job = context;

	rules_arm(job->recorder->rules, job->rule, job->reason, job->reply.ticket, &job->reply.note,
		  &job->reply.error);
}

static void armed(void *context)
{
	g_autofree struct arm_job *job = context;

	send_reply(&job->reply);
	g_free(job->rule);
	g_free(job->reason);
}

void recorder_arm(struct recorder *recorder, const char *text, const char *reason, uint64_t ticket,
		  recorder_answer_fn *answer, void *context)
{
	const struct arm_job job = {
		recorder, g_strdup(text), g_strdup(reason), { answer, context, .ticket = ticket }
	};

	thread_run(recorder->setup, arm, armed, ON_HEAP(job));
}

struct disarm_job {
	struct recorder *recorder;
	uint64_t ticket;
};

static void disarm(void *context)
{
	const struct disarm_job *job = context;

	rules_disarm(job->recorder->rules, job->ticket);
}

void recorder_disarm(struct recorder *recorder, uint64_t ticket)
{
	const struct disarm_job job = { recorder, ticket };

	if (!recorder->stopped)
		thread_run(recorder->setup, disarm, g_free, ON_HEAP(job));
}

static void release(void *context)
{
	const struct incident_job *job = context;

	backlog_release(&job->recorder->gate.backlog, job->incident);
}

void recorder_release(struct recorder *recorder, struct incident *incident)
{
	const struct incident_job job = { recorder, incident };

	thread_run(recorder->freezer, release, free_incident, ON_HEAP(job));
}

struct spend_job {
	struct gate *gate;
	struct program program;
	uint64_t bytes;
	int64_t at_ns;
};

static void spend(void *context)
{
	const struct spend_job *job = context;

	gate_spend(job->gate, &job->program, job->bytes, job->at_ns);
}

void recorder_spend(struct recorder *recorder, const struct program *program, uint64_t bytes,
		    int64_t age_ns)
{
	const struct spend_job job = { &recorder->gate, program ? *program : program_of_rule(""),
				       bytes, now_ns() - age_ns };

	thread_run(recorder->freezer, spend, g_free, ON_HEAP(job));
}

struct worker_lodging {
	struct recorder *recorder;
	struct worker_stay *stay;
};

static void lodge_worker(void *context)
{
	const struct worker_lodging *lodging = context;

	if (lodging->stay) {
		lodging->stay->switch_tracepoint = lodging->recorder->switch_tracepoint;
		lodging->stay->exec_tracepoint = lodging->recorder->exec_tracepoint;
	}
	if (lodging->recorder->capture)
		capture_host_worker(lodging->recorder->capture, lodging->stay);
}

void recorder_host_worker(struct recorder *recorder, struct worker_stay *stay)
{
	thread_call(recorder->freezer, lodge_worker, &(struct worker_lodging){ recorder, stay });
}

struct status_job {
	struct recorder *recorder;
	void (*take)(void *context, json_object *status);
	void *context;
	struct sheet capture, gate;
};

static void note_status(void *context)
{
	const struct status_job *job = context;
	struct recorder *recorder = job->recorder;

	if (recorder->capture)
		capture_note_status(recorder->capture, job->capture);
	gate_status(&recorder->gate, job->gate);
}

static void status_noted(void *context)
{
	g_autofree struct status_job *job = context;
	struct recorder *recorder = job->recorder;
	g_autoptr(json_object) gate = NULL;
	json_object *status;

	recorder->notes_expected = job->capture.notes->len;
	status = capture_status(job->capture);
	gate = sheet_to_json(job->gate);
	json_object_object_foreach(gate, key, value) json_set(status, key, json_object_get(value));
	json_set_time(status, "resumes_in_ns",
		      recorder->resume_at == TIME_MAX ? NO_TIME : recorder->resume_at - now_ns());
	json_set_bool(status, "realtime", recorder->realtime);
	job->take(job->context, status);
}

void recorder_status(struct recorder *recorder, void (*take)(void *context, json_object *status),
		     void *context)
{
	const struct status_job job = { recorder, take, context,
					sheet_new(recorder->notes_expected),
					sheet_new(NOTES_OF_GATE) };

	capture_prepare_status();
	thread_run(recorder->freezer, note_status, status_noted, ON_HEAP(job));
}

struct cpu_change {
	struct recorder *recorder;
	int cpu;
	bool online;
};

static void follow_cpu(void *context)
{
	const struct cpu_change *change = context;

	if (change->recorder->capture)
		capture_cpu_changed(change->recorder->capture, change->cpu, change->online);
}

static void cpu_changed(void *context, int cpu, bool online)
{
	struct recorder *recorder = context;
	const struct cpu_change change = { recorder, cpu, online };

	if (recorder->options.tracker)
		tracker_check_cpus(recorder->options.tracker);
	thread_run(recorder->freezer, follow_cpu, g_free, ON_HEAP(change));
	if (online)
		alarm_set(&recorder->settled, SETTLING_NS);
}

static void look_again(void *context)
{
	alarm_set(&((struct recorder *)context)->settled, SETTLING_NS);
}

struct hardware_comparison {
	const struct recorder *recorder;
	const struct hardware *found;
	unsigned outdated;
};

static void compare_hardware(void *context)
{
	struct hardware_comparison *comparison = context;

	comparison->outdated = capture_outdated(comparison->recorder->capture, comparison->found);
}

static unsigned find_outdated_sources(struct recorder *recorder)
{
	AUTO(hardware)
	struct hardware *found = hardware_discover("/sys", &recorder->config->capture);
	struct hardware_comparison comparison = { recorder, .found = found };

	thread_call(recorder->freezer, compare_hardware, &comparison);
	return comparison.outdated;
}

static void cover_new_hardware(void *context)
{
	struct recorder *recorder = context;
	g_autoptr(GError) error = NULL;
	unsigned outdated;

	if (!recorder->rules)
		return;
	kernel_features_examine();
	outdated = find_outdated_sources(recorder);
	if (!outdated) {
		recorder->short_of_memory = false;
	} else if (!rebuild_capture(recorder, recorder->config, outdated, &error) &&
		   !recorder->short_of_memory) {
		log_message(LOG_WARNING, "new hardware is not used yet: %s", error->message);
		recorder->short_of_memory = true;
	}
	rules_cover_new_cpus(recorder->rules);
}

static void hardware_settled(void *context)
{
	struct recorder *recorder = context;

	thread_run(recorder->setup, cover_new_hardware, NULL, recorder);
}

static void retry_capture(void *context)
{
	struct recorder *recorder = context;

	if (recorder->capture)
		capture_retry(recorder->capture, &recorder->host);
}

static void beat_returned(void *context)
{
	((struct recorder *)context)->beating = false;
	sd_notify(false, "WATCHDOG=1");
}

/* systemd's watchdog is fed only while both the main loop and the freeze thread answer. */
static void beat(void *context)
{
	struct recorder *recorder = context;

	thread_rescue(recorder->freezer);
	realtime_pool_rescue(recorder->pool);
	if (!recorder->beating) {
		recorder->host = host_state_read("/sys");
		thread_run(recorder->freezer, retry_capture, beat_returned, recorder);
	}
	recorder->beating = true;
	if (recorder->short_of_memory)
		alarm_hasten(&recorder->settled, SHORTAGE_RETRY_NS);
	alarm_set(&recorder->heartbeat, HEARTBEAT_NS);
}

static void start_watching(struct recorder *recorder)
{
	g_autoptr(GError) unreal = NULL, deaf = NULL;
	sd_event *loop = recorder->options.loop;

	recorder->realtime = thread_make_realtime(recorder->freezer, &unreal);
	if (unreal && recorder->options.tracker)
		log_message(LOG_WARNING, "%s; on a busy machine the rings may be frozen late",
			    unreal->message);
	recorder->hotplug = hotplug_watch(
		loop, (struct hotplug_handlers){ cpu_changed, look_again, recorder }, &deaf);
	if (deaf)
		log_message(LOG_WARNING, "%s", deaf->message);
	alarm_init(&recorder->heartbeat, loop, beat, recorder);
	alarm_init(&recorder->resume, loop, pause_ended, recorder);
	alarm_init(&recorder->settled, loop, hardware_settled, recorder);
	alarm_set(&recorder->heartbeat, HEARTBEAT_NS);
}

struct recorder *recorder_new(const struct recorder_options *options, GError **error)
{
	struct recorder *recorder = g_new0(struct recorder, 1);

	kernel_features_examine();
	recorder->options = *options;
	recorder->resume_at = TIME_MAX;
	recorder->freezer = thread_new("freeze", error);
	recorder->setup = recorder->freezer ? thread_new("setup", error) : NULL;
	recorder->inquirer = recorder->setup ? thread_new("inquirer", error) : NULL;
	recorder->pool = recorder->inquirer ? realtime_pool_new(error) : NULL;
	recorder->counters = recorder->pool ? counters_new(error) : NULL;
	if (!recorder->counters) {
		recorder_free(recorder);
		return NULL;
	}
	thread_make_urgent(recorder->inquirer);
	gate_init(&recorder->gate, recorder->freezer, recorder->inquirer, options->tracker,
		  (struct freeze_target){ freeze, collect, snapshot_sizes, cut, save, discard,
					  follow_pause_plans, recorder });
	update_gate(recorder);
	start_watching(recorder);
	return recorder;
}

static void stop(void *context)
{
	struct recorder *recorder = context;

	thread_call(recorder->freezer, swap_capture, &(struct capture_swap){ recorder, NULL });
	g_clear_pointer(&recorder->scope, scope_watch_free);
	tracepoint_release(&recorder->switches);
	tracepoint_release(&recorder->execs);
	g_clear_pointer(&recorder->rules, rules_free);
}

void recorder_stop(struct recorder *recorder)
{
	recorder->stopped = true;
	g_clear_pointer(&recorder->hotplug, hotplug_free);
	alarm_clear(&recorder->heartbeat);
	alarm_clear(&recorder->resume);
	alarm_clear(&recorder->settled);
	thread_run(recorder->setup, stop, NULL, recorder);
}

void recorder_free(struct recorder *recorder)
{
	if (!recorder)
		return;
	thread_free(recorder->setup);
	thread_free(recorder->inquirer);
	thread_free(recorder->freezer);
	realtime_pool_free(recorder->pool);
	counters_free(recorder->counters);
	gate_clear(&recorder->gate);
	config_free(recorder->config);
	g_free(recorder);
}
