#include "daemon/capture/capture.h"

#include "common/base/sysfs.h"
#include "daemon/capture/coresight/etr.h"
#include "daemon/capture/coresight/hardware.h"
#include "daemon/capture/coresight/trace.h"
#include "daemon/capture/samples/sampler.h"
#include "daemon/capture/spe/spe.h"
#include "daemon/capture/waits/waits.h"
#include "daemon/runtime/log.h"

#define LEAST_SPARE_MEMORY (64 * MIB)

struct capture {
	struct capture_config config;
	unsigned made;					/* the kinds that capture_new() looked at */
	struct capture_source *sources[N_SOURCE_KINDS]; /* NULL for those that are not wanted */
	char *why_not_trace;				/* if `auto` found no hardware */
	bool wants_spe;
};

/* Run @source's @operation with these arguments, for each source that has it. */
#define FOR_EACH_SOURCE(capture, operation, ...)                                                 \
	for (int kind = 0; kind < N_SOURCE_KINDS; kind++)                                        \
		if ((capture)->sources[kind] && (capture)->sources[kind]->operations->operation) \
	(capture)->sources[kind]->operations->operation((capture)->sources[kind], ##__VA_ARGS__)

struct log_line {
	int priority;
	char *text;
};

static void write_line(void *context)
{
	g_autofree struct log_line *line = context;

	log_message(line->priority, "%s", line->text);
	g_free(line->text);
}

void capture_log(int priority, char *text)
{
	const struct log_line line = { priority, text };

	job_post(write_line, g_memdup2(&line, sizeof(line)));
}

struct host_state host_state_read(const char *sys)
{
	return (struct host_state){
		cpus_in_state(sys, "online"),
		sysfs_number(INT64_MAX, "%s/../proc/sys/kernel/perf_event_max_sample_rate", sys)
	};
}

/* Under a problem that stops all recording, the trace source stays to report it. */
static void add_trace(struct capture *capture, const struct capture_setup *setup)
{
	struct capture_source *trace;

	if (setup->config.mode == MODE_SAMPLED && !setup->problem)
		return;
	trace = trace_source_new(setup);
	if (setup->config.mode == MODE_AUTO && !setup->problem)
		capture->why_not_trace = g_strdup(trace_source_hardware_problem(trace));
	if (capture->why_not_trace)
		trace->operations->free(trace);
	else
		capture->sources[SOURCE_TRACE] = trace;
}

struct capture *capture_new(const struct capture_setup *setup, unsigned kinds)
{
	struct capture *capture = g_new0(struct capture, 1);
	const bool samples = setup->config.mode != MODE_TRACE && !setup->problem;
	const bool wants_spe = spe_is_wanted(&setup->config) && !setup->problem;

	capture->config = setup->config;
	capture->made = kinds;
	if (kinds & SOURCE_BIT(SOURCE_TRACE))
		add_trace(capture, setup);
	if (kinds & SOURCE_BIT(SOURCE_SAMPLES) && samples)
		capture->sources[SOURCE_SAMPLES] = sampler_new(setup);
	if (kinds & SOURCE_BIT(SOURCE_WAITS) && samples)
		capture->sources[SOURCE_WAITS] = waits_source_new(setup);
	if (kinds & SOURCE_BIT(SOURCE_SPE) && wants_spe &&
	    (setup->config.spe.choice == SPE_ON || spe_is_present(setup->sys)))
		capture->sources[SOURCE_SPE] = spe_source_new(setup);
	capture->wants_spe = wants_spe;
	return capture;
}

static void take_over(struct capture_source *source, struct capture_source *old)
{
	if (source && old && source->operations->take_over)
		source->operations->take_over(source, old);
}

void capture_start(struct capture *capture, struct capture *old, bool paused)
{
	for (int kind = 0; old && kind < N_SOURCE_KINDS; kind++)
		if (!(capture->made & SOURCE_BIT(kind)))
			capture->sources[kind] = g_steal_pointer(&old->sources[kind]);
		else if (capture_config_equal(&capture->config, &old->config))
			take_over(capture->sources[kind], old->sources[kind]);
	if (old && !(capture->made & SOURCE_BIT(SOURCE_TRACE)))
		capture->why_not_trace = g_steal_pointer(&old->why_not_trace);
	else if (capture->why_not_trace)
		capture_log(LOG_NOTICE, g_strconcat("not tracing: ", capture->why_not_trace, NULL));
	capture_free(old);
	for (int kind = 0; kind < N_SOURCE_KINDS; kind++) {
		struct capture_source *source = capture->sources[kind];

		if (source && capture->made & SOURCE_BIT(kind) && source->operations->start)
			source->operations->start(source, paused);
	}
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	FOR_EACH_SOURCE(capture, free);
	g_free(capture->why_not_trace);
	g_free(capture);
}

void capture_set_paused(struct capture *capture, bool paused)
{
	FOR_EACH_SOURCE(capture, set_paused, paused);
}

bool capture_is_settling(const struct capture *capture)
{
	for (int kind = 0; kind < N_SOURCE_KINDS; kind++) {
		const struct capture_source *source = capture->sources[kind];

		if (source && source->operations->is_settling &&
		    source->operations->is_settling(source))
			return true;
	}
	return false;
}

void capture_retry(struct capture *capture, const struct host_state *host)
{
	FOR_EACH_SOURCE(capture, retry, host);
}

void capture_cpu_changed(struct capture *capture, int cpu, bool online)
{
	FOR_EACH_SOURCE(capture, cpu_changed, cpu, online);
}

void capture_scope_changed(struct capture *capture, const struct scope_place *place)
{
	FOR_EACH_SOURCE(capture, scope_changed, place);
}

void capture_pause_plans_changed(struct capture *capture)
{
	FOR_EACH_SOURCE(capture, pause_plans_changed);
}

void capture_host_worker(struct capture *capture, struct worker_stay *stay)
{
	FOR_EACH_SOURCE(capture, host_worker, stay);
}

static const char *source_shortage(const struct capture_source *source)
{
	return source && source->operations->shortage ? source->operations->shortage(source) : NULL;
}

const char *capture_shortage(const struct capture *capture)
{
	const char *shortage = NULL;

	for (int kind = 0; !shortage && kind < N_SOURCE_KINDS; kind++)
		shortage = source_shortage(capture->sources[kind]);
	return shortage;
}

unsigned capture_outdated(const struct capture *capture, const struct hardware *found)
{
	unsigned kinds = capture->why_not_trace && !found->problem ? SOURCE_BIT(SOURCE_TRACE) : 0;

	if (capture->wants_spe && !capture->sources[SOURCE_SPE] && found->has_spe)
		kinds |= SOURCE_BIT(SOURCE_SPE);
	for (int kind = 0; kind < N_SOURCE_KINDS; kind++) {
		const struct capture_source *source = capture->sources[kind];

		if (source_shortage(source) || (source && source->operations->is_outdated &&
						source->operations->is_outdated(source, found)))
			kinds |= SOURCE_BIT(kind);
	}
	return kinds;
}

void capture_freeze(struct capture *capture, int cpu, int pid)
{
	FOR_EACH_SOURCE(capture, freeze, cpu, pid);
}

struct snapshot *capture_collect(struct capture *capture, enum snapshot_place place)
{
	struct snapshot *snapshot = snapshot_new(place);

	FOR_EACH_SOURCE(capture, collect, snapshot);
	return snapshot;
}

/* There is spare memory for one more snapshot at least, so that a second crash is not lost. */
struct snapshot_sizes capture_snapshot_sizes(const struct capture *capture)
{
	size_t full = 0;

	for (int kind = 0; kind < N_SOURCE_KINDS; kind++) {
		const struct capture_source *source = capture->sources[kind];

		if (source && source->operations->part_size)
			full += source->operations->part_size(source);
	}
	return (struct snapshot_sizes){ full, MAX(MAX(capture->config.memory, 2 * full),
						  LEAST_SPARE_MEMORY) };
}

void capture_prepare_status(void)
{
	etr_look_at_all();
}

void capture_note_status(struct capture *capture, struct sheet sheet)
{
	sheet_set_text(sheet, "why_not_trace", capture->why_not_trace);
	for (enum source_kind kind = 0; kind < N_SOURCE_KINDS; kind++) {
		struct capture_source *source = capture->sources[kind];

		if (source)
			source->operations->status(source,
						   sheet_set_object(sheet, source_kind_name(kind)));
	}
}

static void add_summary(json_object *summaries, enum source_kind kind, json_object *status)
{
	json_object *summary = json_append_object(summaries);

	json_set_text(summary, "kind", source_kind_name(kind));
	json_object_object_foreach(status, key,
				   value) if (!json_object_is_type(value, json_type_array))
		json_set(summary, key, json_object_get(value));
}

static void add_why_not_trace(json_object *status, const char *why)
{
	const char *state = json_object_get_string(json_object_object_get(status, "state"));
	const char *own = json_object_get_string(json_object_object_get(status, "reason"));
	g_autofree char *reason =
		g_strconcat(own ?: "", own ? "; " : "", "not tracing: ", why, NULL);

	json_set_text(status, "why_not_trace", why);
	if (g_strcmp0(state, "paused") != 0)
		json_set_text(status, "reason", reason);
}

json_object *capture_status(struct sheet sheet)
{
	g_autoptr(json_object) noted = sheet_to_json(sheet);
	const char *why_not_trace =
		json_object_get_string(json_object_object_get(noted, "why_not_trace"));
	json_object *first = NULL, *summaries = json_object_new_array();

	for (enum source_kind kind = 0; kind < N_SOURCE_KINDS; kind++) {
		json_object *status = json_object_object_get(noted, source_kind_name(kind));

		if (status)
			add_summary(summaries, kind, status);
		/* Nothing is wrong with trace that waits for its scope. */
		if (first &&
		    g_strcmp0(json_object_get_string(json_object_object_get(first, "state")),
			      "waiting") == 0 &&
		    json_object_get_boolean(json_object_object_get(status, "recording")))
			json_set_bool(first, "recording", true);
		first = first ?: json_object_get(status);
	}
	first = first ?: json_object_new_object();
	if (why_not_trace)
		add_why_not_trace(first, why_not_trace);
	json_set(first, "sources", summaries);
	return first;
}
