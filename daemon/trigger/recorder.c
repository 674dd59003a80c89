#include "daemon/trigger/recorder.h"

#include <errno.h>
#include <systemd/sd-daemon.h>

#include "daemon/capture/capture.h"
#include "daemon/capture/counters/counters.h"
#include "daemon/runtime/alarm.h"
#include "daemon/runtime/hotplug.h"
#include "daemon/runtime/log.h"
#include "daemon/trigger/rules.h"

#define HEARTBEAT_NS (2 * NS_PER_S)
/* CPUs and drivers come in bursts. */
#define SETTLING_NS (100 * NS_PER_MS)
#define SHORTAGE_RETRY_NS (30 * NS_PER_S)

struct recorder {
	struct recorder_options options;
	struct thread *freezer, *setup;
	struct counters *counters;

	/* The main thread's. */
	struct hotplug *hotplug;
	struct alarm heartbeat, resume, settled;
	int64_t resume_at;
	bool beating, realtime, stopped;

	/* The setup thread's. */
	struct rules *rules;
	struct config *config;
	atomic_bool short_of_memory; /* the capture is not what `config` asks for */

	/* The freeze thread's. The setup thread, which has the capture swapped, may read that
	 * pointer. */
	struct capture *capture;
	struct gate gate;
	bool paused, wants_handled_stacks;
};

/* Whatever one of the calls needs to carry between threads. */
struct recorder_request {
	struct recorder *recorder;
	job_fn *done;
	recorder_answer_fn *answer;
	void (*take_status)(void *context, json_object *status);
	void *context;

	struct config *config;
	struct capture *capture;
	const struct hardware *hardware;
	struct incident *incident;
	struct trigger trigger;
	char *text, *note;
	GError *error;
	json_object *status;
	int64_t at_ns;
	uint64_t bytes;
	int cpu;
	bool flag;
};

static void request_done(void *context)
{
	struct recorder_request *request = context;

	if (request->done)
		request->done(request->context);
	if (request->answer)
		request->answer(request->context, request->trigger.ticket, request->error,
				request->note);
	config_free(request->config);
	incident_free(request->incident);
	trigger_clear(&request->trigger);
	g_free(request->text);
	g_free(request->note);
	g_clear_error(&request->error);
	g_free(request);
}

static void submit(struct thread *thread, job_fn *work, struct recorder_request request)
{
	thread_run(thread, work, request_done, g_memdup2(&request, sizeof(request)));
}

static void freeze(void *context, int cpu)
{
	struct recorder *recorder = context;

	if (recorder->capture)
		capture_freeze(recorder->capture, cpu);
}

static struct snapshot *collect(void *context, enum snapshot_place place)
{
	struct recorder *recorder = context;

	return recorder->capture ? capture_collect(recorder->capture, place)
				 : snapshot_new(NULL, place);
}

static struct snapshot_sizes snapshot_sizes(void *context)
{
	struct recorder *recorder = context;

	return recorder->capture ? capture_snapshot_sizes(recorder->capture)
				 : (struct snapshot_sizes){ 0 };
}

static void want_handled_stacks(void *context, bool wanted)
{
	struct recorder *recorder = context;

	recorder->wants_handled_stacks = wanted;
	if (recorder->capture)
		capture_want_handled_stacks(recorder->capture, wanted);
}

static void post_incident(job_fn *job, struct recorder *recorder, struct incident *incident)
{
	const struct recorder_request request = { recorder, .incident = incident };

	job_post(job, g_memdup2(&request, sizeof(request)));
}

static void cut_history(void *context)
{
	g_autofree struct recorder_request *request = context;

	incident_cut(request->incident, request->recorder->options.tracker);
}

static void cut(void *context, struct incident *incident)
{
	struct recorder *recorder = context;

	incident->counters = counters_freeze(recorder->counters);
	post_incident(cut_history, recorder, incident);
}

static void hand_over(void *context)
{
	g_autofree struct recorder_request *request = context;
	const struct recorder_options *options = &request->recorder->options;

	options->frozen(options->context, request->incident);
}

static void save(void *recorder, struct incident *incident)
{
	post_incident(hand_over, recorder, incident);
}

static void discard(void *recorder, struct incident *incident)
{
	post_incident(request_done, recorder, incident);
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

static void swap_capture(void *context)
{
	struct recorder_request *request = context;
	struct recorder *recorder = request->recorder;

	capture_free(recorder->capture);
	recorder->capture = request->capture;
	if (recorder->capture)
		capture_start(recorder->capture, recorder->paused);
	want_handled_stacks(recorder, recorder->wants_handled_stacks);
	update_gate(recorder);
}

static int64_t perf_now(const void *tracker)
{
	return tracker_now(tracker);
}

/* A capture that has memory does not give way to one that got none. */
static bool rebuild_capture(struct recorder *recorder, const struct config *config, GError **error)
{
	const struct ring_setup setup = { .thread = recorder->freezer,
					  .now = perf_now,
					  .clock = recorder->options.tracker };
	struct capture *capture =
		capture_new("/sys", &config->capture, setup, recorder->options.history_problem);
	const char *shortage = capture_shortage(capture);

	if (shortage && recorder->capture && !capture_shortage(recorder->capture)) {
		set_error(error, ENOMEM, "%s", shortage);
		capture_free(capture);
		return false;
	}
	recorder->short_of_memory = shortage;
	thread_call(recorder->freezer, swap_capture,
		    &(struct recorder_request){ recorder, .capture = capture });
	return true;
}

static void configure(void *context)
{
	struct recorder_request *request = context;
	struct recorder *recorder = request->recorder;

	if ((!recorder->config || recorder->short_of_memory ||
	     !capture_config_equal(&recorder->config->capture, &request->config->capture)) &&
	    !rebuild_capture(recorder, request->config, &request->error))
		return;
	config_free(recorder->config);
	recorder->config = config_ref(request->config);
	counters_configure(recorder->counters, recorder->config);
	if (!recorder->rules)
		recorder->rules = rules_new(&recorder->gate, recorder->setup,
					    recorder->options.application_socket);
	rules_configure(recorder->rules, recorder->config);
}

void recorder_configure(struct recorder *recorder, struct config *config,
			recorder_answer_fn *answer, void *context)
{
	submit(recorder->setup, configure,
	       (struct recorder_request){ recorder, .answer = answer, .context = context,
					  .config = config_ref(config) });
}

static void set_paused(void *context)
{
	struct recorder_request *request = context;
	struct recorder *recorder = request->recorder;

	recorder->paused = request->flag;
	counters_set_paused(recorder->counters, recorder->paused);
	if (recorder->capture)
		capture_set_paused(recorder->capture, recorder->paused);
	update_gate(recorder);
}

void recorder_pause(struct recorder *recorder, int64_t duration_ns, job_fn *done, void *context)
{
	recorder->resume_at = duration_ns == TIME_MAX ? TIME_MAX : now_ns() + duration_ns;
	alarm_set(&recorder->resume, duration_ns);
	submit(recorder->freezer, set_paused,
	       (struct recorder_request){ recorder, done, .context = context, .flag = true });
}

void recorder_resume(struct recorder *recorder, job_fn *done, void *context)
{
	recorder->resume_at = TIME_MAX;
	alarm_set(&recorder->resume, TIME_MAX);
	submit(recorder->freezer, set_paused,
	       (struct recorder_request){ recorder, done, .context = context });
}

static void pause_ended(void *recorder)
{
	recorder_resume(recorder, NULL, NULL);
}

static void request_snapshot(void *context)
{
	struct recorder_request *request = context;
	const char *refusal =
		gate_request(&request->recorder->gate, &request->trigger, request->flag);

	if (refusal)
		set_error(&request->error, 0, "no snapshot was taken: %s", refusal);
}

void recorder_trigger(struct recorder *recorder, const char *reason, uint64_t ticket, bool limited,
		      recorder_answer_fn *answer, void *context)
{
	const struct trigger trigger = {
		g_strdup(MANUAL_RULE), *reason ? g_strdup(reason) : NULL, -1, -1, now_ns(),
		.ticket = ticket
	};

	submit(recorder->freezer, request_snapshot,
	       (struct recorder_request){ recorder, .answer = answer, .context = context,
					  .trigger = trigger, .flag = limited });
}

static void arm(void *context)
{
	struct recorder_request *request = context;

	rules_arm(request->recorder->rules, request->text, request->trigger.reason,
		  request->trigger.ticket, &request->note, &request->error);
}

void recorder_arm(struct recorder *recorder, const char *text, const char *reason, uint64_t ticket,
		  recorder_answer_fn *answer, void *context)
{
	submit(recorder->setup, arm,
	       (struct recorder_request){
		       recorder, .answer = answer, .context = context, .text = g_strdup(text),
		       .trigger = { .reason = g_strdup(reason), .ticket = ticket } });
}

static void disarm(void *context)
{
	struct recorder_request *request = context;

	rules_disarm(request->recorder->rules, request->trigger.ticket);
}

void recorder_disarm(struct recorder *recorder, uint64_t ticket)
{
	if (!recorder->stopped)
		submit(recorder->setup, disarm,
		       (struct recorder_request){ recorder, .trigger.ticket = ticket });
}

static void release(void *context)
{
	struct recorder_request *request = context;

	backlog_release(&request->recorder->gate.backlog, request->incident);
}

void recorder_release(struct recorder *recorder, struct incident *incident)
{
	submit(recorder->freezer, release,
	       (struct recorder_request){ recorder, .incident = incident });
}

static void spend(void *context)
{
	struct recorder_request *request = context;

	gate_spend(&request->recorder->gate, &request->trigger.program, request->bytes,
		   request->at_ns);
}

void recorder_spend(struct recorder *recorder, const struct program *program, uint64_t bytes,
		    int64_t age_ns)
{
	submit(recorder->freezer, spend,
	       (struct recorder_request){
		       recorder, .trigger.program = program ? *program : program_of_rule(""),
		       .bytes = bytes, .at_ns = now_ns() - age_ns });
}

static void read_status(void *context)
{
	struct recorder_request *request = context;
	struct recorder *recorder = request->recorder;

	request->status =
		recorder->capture ? capture_status(recorder->capture) : json_object_new_object();
	gate_status(&recorder->gate, request->status);
}

static void status_read(void *context)
{
	g_autofree struct recorder_request *request = context;
	const struct recorder *recorder = request->recorder;

	json_set_time(request->status, "resumes_in_ns",
		      recorder->resume_at == TIME_MAX ? NO_TIME : recorder->resume_at - now_ns());
	json_set_bool(request->status, "realtime", recorder->realtime);
	request->take_status(request->context, request->status);
}

void recorder_status(struct recorder *recorder, void (*take)(void *context, json_object *status),
		     void *context)
{
	const struct recorder_request request = { recorder, .take_status = take,
						  .context = context };

	thread_run(recorder->freezer, read_status, status_read,
		   g_memdup2(&request, sizeof(request)));
}

static void follow_cpu(void *context)
{
	struct recorder_request *request = context;
	struct recorder *recorder = request->recorder;

	if (recorder->capture)
		capture_cpu_changed(recorder->capture, request->cpu, request->flag);
}

static void cpu_changed(void *context, int cpu, bool online)
{
	struct recorder *recorder = context;

	if (recorder->options.tracker)
		tracker_check_cpus(recorder->options.tracker);
	submit(recorder->freezer, follow_cpu,
	       (struct recorder_request){ recorder, .cpu = cpu, .flag = online });
	if (online)
		alarm_set(&recorder->settled, SETTLING_NS);
}

static void look_again(void *context)
{
	alarm_set(&((struct recorder *)context)->settled, SETTLING_NS);
}

static void compare_hardware(void *context)
{
	struct recorder_request *request = context;

	request->flag = capture_is_outdated(request->recorder->capture, request->hardware);
}

static bool is_capture_outdated(struct recorder *recorder)
{
	AUTO(hardware)
	struct hardware *found = hardware_discover("/sys", &recorder->config->capture);
	struct recorder_request request = { recorder, .hardware = found };

	thread_call(recorder->freezer, compare_hardware, &request);
	return request.flag;
}

static void cover_new_hardware(void *context)
{
	struct recorder *recorder = context;
	g_autoptr(GError) error = NULL;

	if (!recorder->rules)
		return;
	if (!is_capture_outdated(recorder)) {
		recorder->short_of_memory = false;
	} else if (!rebuild_capture(recorder, recorder->config, &error) &&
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
		capture_retry(recorder->capture);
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
	if (!recorder->beating)
		thread_run(recorder->freezer, retry_capture, beat_returned, recorder);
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

	recorder->options = *options;
	recorder->resume_at = TIME_MAX;
	recorder->freezer = thread_new("freeze", error);
	recorder->setup = recorder->freezer ? thread_new("setup", error) : NULL;
	recorder->counters = recorder->setup ? counters_new(error) : NULL;
	if (!recorder->counters) {
		recorder_free(recorder);
		return NULL;
	}
	gate_init(&recorder->gate, recorder->freezer, options->tracker,
		  (struct freeze_target){ freeze, collect, snapshot_sizes, want_handled_stacks, cut,
					  save, discard, recorder });
	update_gate(recorder);
	start_watching(recorder);
	return recorder;
}

static void stop(void *context)
{
	struct recorder *recorder = context;

	thread_call(recorder->freezer, swap_capture,
		    &(struct recorder_request){ recorder, .capture = NULL });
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
	thread_free(recorder->freezer);
	counters_free(recorder->counters);
	gate_clear(&recorder->gate);
	config_free(recorder->config);
	g_free(recorder);
}
