/* What the source `trace` says of itself: in the log, in the status and in a snapshot's notes. */
#include "common/base/units.h"
#include "daemon/capture/coresight/tracer.h"
#include "daemon/runtime/log.h"

static const char *ring_problem(const struct tracer *tracer, const struct ring *ring)
{
	if (ring->aux.state == RING_RECORDING)
		return NULL;
	if (ring->aux.state == RING_OFFLINE)
		return "the CPU is offline";
	if (tracer->paused)
		return "paused";
	return ring->source->problem ?: tracer->problem ?: tracer->setup.scope.absence ?: ring->aux.problem ?: "not started";
}

static unsigned count_recording(const struct tracer *tracer)
{
	unsigned count = 0;

	for (unsigned i = 0; i < tracer->n_rings; i++)
		count += tracer->rings[i].aux.state == RING_RECORDING;
	return count;
}

/* Of the CPUs that do not record, the first that could. Else NULL. */
static const struct ring *first_idle_ring(const struct tracer *tracer)
{
	const struct ring *found = NULL;

	for (unsigned i = tracer->n_rings; i-- > 0;) {
		const struct ring *ring = &tracer->rings[i];

		if (ring->aux.state != RING_RECORDING &&
		    (!found || ring->aux.problem || !found->aux.problem))
			found = ring;
	}
	return found;
}

char *tracer_reason(const struct tracer *tracer)
{
	const struct ring *ring = first_idle_ring(tracer);

	if (tracer->problem || !ring)
		return g_strdup(tracer->problem);
	if (!count_recording(tracer))
		return g_strdup(ring_problem(tracer, ring));
	return g_strdup_printf("%u of %u CPUs are not traced; CPU %d: %s",
			       tracer->n_rings - count_recording(tracer), tracer->n_rings,
			       ring->source->cpu, ring_problem(tracer, ring));
}

static bool is_waiting(const struct tracer *tracer)
{
	return tracer->setup.scope.absence && !tracer->problem && !count_recording(tracer);
}

void tracer_report(struct tracer *tracer)
{
	g_autofree char *reason = tracer_reason(tracer), *text = NULL;
	char *warning;

	if (tracer->paused)
		text = g_strdup("tracing is paused");
	else if (reason && is_waiting(tracer))
		text = g_strconcat("tracing nothing yet: ", reason, NULL);
	else if (reason)
		text = g_strconcat(count_recording(tracer) ? "" : "not tracing: ", reason, NULL);
	else
		text = g_strdup_printf("tracing %u CPUs (%s)", tracer->n_rings,
				       strategy_name(group_at(tracer, 0)->strategy));
	if (g_strcmp0(text, tracer->reported) == 0)
		return;
	capture_log(g_str_has_prefix(text, "tracing") ? LOG_INFO : LOG_WARNING, g_strdup(text));
	if (!tracer->reported && !tracer->problem &&
	    (warning = wakefulness_warning(&tracer->wakefulness, tracer->hardware)))
		capture_log(LOG_NOTICE, warning);
	g_free(tracer->reported);
	tracer->reported = g_steal_pointer(&text);
}

static bool was_silent(const struct ring *ring)
{
	return ring->was_silent;
}

static bool was_started_elsewhere(const struct ring *ring)
{
	return ring->aux.state == RING_RECORDING && ring->was_started_elsewhere;
}

/* "CPU 3 and 2 more" and then @text, if any rings are like that. */
static char *describe_rings(const struct tracer *tracer, bool (*is_like)(const struct ring *),
			    const char *text)
{
	unsigned count = 0;
	int first = -1;

	for (unsigned i = 0; i < tracer->n_rings; i++)
		if (is_like(&tracer->rings[i]) && !count++)
			first = tracer->rings[i].source->cpu;
	if (count > 1)
		return g_strdup_printf("CPU %d and %u more %s", first, count - 1, text);
	return count ? g_strdup_printf("CPU %d %s", first, text) : NULL;
}

static char *describe_silence(const struct tracer *tracer)
{
	return describe_rings(
		tracer, was_silent,
		tracer->wakefulness.is_held
			? "ran threads and gave no trace before the last freeze: the TRBE had halted without a sign"
			: "ran threads and gave no trace before the last freeze: the TRBE had halted without a sign, as it can in deep idle; see capture.keep_awake");
}

static char *describe_starts_elsewhere(const struct tracer *tracer)
{
	return describe_rings(
		tracer, was_started_elsewhere,
		"had to be started from another CPU, as when the daemon's cpuset is restricted; if a container's thread ran there at that moment, the trace has no thread ids, and switch records stand in for them");
}

static char *describe_guests(const struct tracer *tracer)
{
	if (tracer->config.guests || !tracer->hardware->may_trace_guests)
		return NULL;
	return g_strdup(
		"this hardware or kernel cannot keep KVM guests out of the trace; their code is not decoded, but their branches are in each session's raw file, unless capture.scope or capture.cpus leaves them out");
}

static char *describe_large_etr(const struct tracer *tracer)
{
	for (unsigned i = 0; i < tracer->groups->len; i++) {
		const struct group *group = group_at(tracer, i);

		if (group->etr && group->collector && group->size > ETR_HARMLESS_SIZE)
			return g_strdup_printf(
				"at each snapshot the driver copies the %s of %s with interrupts off, which stalls CPU %d; a smaller capture.memory shortens that",
				format_size(group->size).text, group->sink,
				group->collector->source->cpu);
	}
	return NULL;
}

static void add_warnings(const struct tracer *tracer, struct sheet warnings)
{
	char *texts[] = { wakefulness_warning(&tracer->wakefulness, tracer->hardware),
			  describe_silence(tracer), describe_starts_elsewhere(tracer),
			  describe_guests(tracer), describe_large_etr(tracer) };

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		if (texts[i] && count_recording(tracer))
			sheet_set_text(warnings, NULL, texts[i]);
		g_free(texts[i]);
	}
}

void tracer_add_notes(const struct tracer *tracer, struct snapshot *snapshot)
{
	char *texts[] = { describe_silence(tracer), describe_starts_elsewhere(tracer) };

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		if (texts[i])
			snapshot_add_note(snapshot, "%s", texts[i]);
		g_free(texts[i]);
	}
}

static void add_ring_status(const struct tracer *tracer, const struct ring *ring, struct sheet row)
{
	const struct group *group = tracer->group_of_cpu[ring->source->cpu];
	bool recording = ring->aux.state == RING_RECORDING;

	sheet_set_int(row, "cpu", ring->source->cpu);
	sheet_set_text(row, "state",
		       !group		    ? "unavailable"
		       : tracer->paused	    ? "paused"
		       : is_waiting(tracer) ? "waiting"
					    : ring_state_name(ring->aux.state));
	sheet_set_text(row, "reason",
		       ring->is_lent ? "off while the decoder runs on this CPU"
				     : ring_problem(tracer, ring));
	sheet_set_text(row, "sink", group ? group->sink : NULL);
	sheet_set_text(row, "strategy", group ? strategy_name(group->strategy) : NULL);
	sheet_set_text(row, "timestamps",
		       group ? timestamp_rate_names[ring->source->timestamps] : NULL);
	sheet_set_count(row, "ring_bytes", group && recording ? group->size : 0);
	sheet_set_count(row, "planned_bytes", group ? group->wanted_size : 0);
	sheet_set_count(row, "asked_bytes", group ? group->asked_size : 0);
	sheet_set_count(row, "restarts", ring->restarts);
	sheet_set_bool(row, "can_pause", ring->pauses.pausers);
	sheet_set_count(row, "pauses", ring->pauses.count);
}

static const char *overall_state(const struct tracer *tracer)
{
	const struct ring *idle = first_idle_ring(tracer);

	if (tracer->paused)
		return "paused";
	if (tracer->problem)
		return "unavailable";
	if (is_waiting(tracer))
		return "waiting";
	return count_recording(tracer) ? "recording" : ring_state_name(idle->aux.state);
}

void tracer_status(const struct tracer *tracer, struct sheet status)
{
	struct sheet cpus;
	const struct group *measured = NULL;
	g_autofree char *reason = tracer_reason(tracer);
	struct reach reach = { 0 };
	int64_t shortest_ns = TIME_MAX;

	sheet_set_bool(status, "recording", count_recording(tracer));
	sheet_set_text(status, "state", overall_state(tracer));
	sheet_set_text(status, "reason", reason);
	sheet_set_text(status, "mode", TRACE_SOURCE);
	sheet_set_bool(status, "kernel", tracer->config.kernel);
	sheet_set_text(status, "scope", tracer->setup.is_scoped ? tracer->config.scope.name : NULL);
	sheet_set_text(status, "scope_cgroup", tracer->setup.scope.path);
	sheet_set_count(status, "memory_bytes", tracer->budget);
	sheet_set_count(status, "snapshot_bytes", tracer->memory ? tracer->memory->size : 0);
	sheet_set_bool(status, "guests", tracer->config.guests);
	sheet_set_bool(status, "keeps_awake", tracer->wakefulness.is_held);
	add_warnings(tracer, sheet_set_array(status, "warnings"));
	cpus = sheet_set_array(status, "cpus");
	for (unsigned i = 0; i < tracer->n_rings; i++) {
		const struct ring *ring = &tracer->rings[i];
		const struct group *group = tracer->group_of_cpu[ring->source->cpu];
		struct sheet row = sheet_append_object(cpus);

		if (group && group != measured)
			reach = group_reach(measured = group);
		add_ring_status(tracer, ring, row);
		sheet_set_time(row, "covers_ns",
			       ring->aux.state == RING_RECORDING ? reach.ns : NO_TIME);
		if (ring->aux.state == RING_RECORDING && reach.is_full)
			shortest_ns = MIN(shortest_ns, reach.ns);
	}
	sheet_set_time(status, "reach_ns", shortest_ns == TIME_MAX ? NO_TIME : shortest_ns);
}
