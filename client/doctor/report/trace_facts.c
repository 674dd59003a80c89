#include "client/doctor/report/trace_facts.h"

#include <sched.h>
#include <string.h>

#include "client/doctor/overhead.h"
#include "common/base/cpu_model.h"
#include "common/base/sysfs.h"
#include "common/base/units.h"

#define UNIT "/sys/bus/event_source/devices/cs_etm/cpu%d"
#define TRBE "/sys/bus/coresight/devices/trbe%d"
#define ETR_LEAST_BUFFER MIB

/* A step's return alone takes two bytes. */
unsigned steps_to_wrap(const struct rig *rig)
{
	return (unsigned)MAX((size_t)number_in(rig_cpu_status(rig), "ring_bytes"),
			     ETR_LEAST_BUFFER);
}

static void add_register(json_object *registers, const char *name, int64_t value)
{
	if (value >= 0)
		json_set_address(registers, name, (uint64_t)value);
}

static json_object *read_registers(int cpu)
{
	static const char *const files[] = {
		"trcidr/trcidr0",  "trcidr/trcidr1",	 "trcidr/trcidr2",  "trcidr/trcidr3",
		"trcidr/trcidr4",  "trcidr/trcidr5",	 "trcidr/trcidr8",  "trcidr/trcidr9",
		"trcidr/trcidr10", "trcidr/trcidr11",	 "trcidr/trcidr12", "trcidr/trcidr13",
		"mgmt/trcdevarch", "mgmt/trcauthstatus", "./ts_source",
	};
	json_object *registers = json_object_new_object();
	g_autofree char *alignment = sysfs_text(TRBE "/align", cpu);

	add_register(registers, "midr", cpu_midr("/sys", cpu));
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		add_register(registers, strchr(files[i], '/') + 1,
			     sysfs_number(-1, UNIT "/%s", cpu, files[i]));
	/* The driver prints it in hexadecimal, without saying so. */
	add_register(registers, "trbe_align",
		     alignment ? g_ascii_strtoll(alignment, NULL, 16) : -1);
	add_register(registers, "trbe_flag", sysfs_number(-1, TRBE "/flag", cpu));
	return registers;
}

static void add_to_its_kind(json_object *kinds, int cpu)
{
	g_autoptr(json_object) registers = read_registers(cpu);
	json_object *kind;

	for (size_t i = 0; (kind = json_object_array_get_idx(kinds, i)); i++)
		if (json_object_equal(json_object_object_get(kind, "registers"), registers))
			break;
	if (!kind) {
		kind = json_append_object(kinds);
		json_set_array(kind, "cpus");
		json_set(kind, "registers", g_steal_pointer(&registers));
	}
	json_object_array_add(json_object_object_get(kind, "cpus"), json_object_new_int(cpu));
}

static void describe_units(struct transcript *transcript, json_object *kinds)
{
	const cpu_set_t online = cpus_in_state("/sys", "online");
	json_object *kind;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (cpu_in(cpu, &online) && sysfs_exists(UNIT, cpu))
			add_to_its_kind(kinds, cpu);
	for (size_t i = 0; (kind = json_object_array_get_idx(kinds, i)); i++) {
		json_object *cpus = json_object_object_get(kind, "cpus");
		g_autoptr(GString) text = g_string_new(NULL);

		json_object_object_foreach(json_object_object_get(kind, "registers"), name, value)
			g_string_append_printf(text, " %s=%s", name, json_object_get_string(value));
		transcript_add(transcript, STYLE_PLAIN, "registers", "CPU %s and %zu more:%s",
			       json_object_get_string(json_object_array_get_idx(cpus, 0)),
			       json_object_array_length(cpus) - 1, text->str);
	}
}

static void describe_capture(const struct rig *rig, struct transcript *transcript,
			     json_object *capture)
{
	json_object *cpu = rig_cpu_status(rig), *each;
	g_autofree char *reason = without_paths(text_in(rig->daemon->status, "reason"));
	int recorded = 0, all = 0;

	for (; (each = examined_daemon_cpu(rig->daemon, all)); all++)
		recorded += strcmp(text_in(each, "state"), "recording") == 0;
	json_set_int(capture, "cpus", all);
	json_set_int(capture, "recorded_cpus", recorded);
	json_set_text(capture, "reason", *reason ? reason : NULL);
	json_set_text(capture, "strategy", text_in(cpu, "strategy"));
	json_set_text(capture, "timestamps", text_in(cpu, "timestamps"));
	json_set_int(capture, "ring_bytes", number_in(cpu, "ring_bytes"));
	json_set_bool(capture, "keeps_awake", number_in(rig->daemon->status, "keeps_awake"));
	transcript_add(
		transcript, STYLE_PLAIN, "capture",
		"As configured, %d of %d CPUs are recorded: %s, a ring of %s, timestamps %s.",
		recorded, all, text_in(cpu, "strategy"),
		format_size((uint64_t)number_in(cpu, "ring_bytes")).text,
		text_in(cpu, "timestamps"));
	if (*reason)
		transcript_add(transcript, STYLE_BOLD, "", "%s.", reason);
	if (number_in(rig->daemon->status, "keeps_awake"))
		transcript_add(transcript, STYLE_PLAIN, "", "The CPUs are kept out of deep idle.");
}

bool trace_prepare(struct rig *rig, struct transcript *transcript, json_object *facts,
		   GError **error)
{
	describe_units(transcript, json_set_array(facts, "units"));
	if (!rig_set_view(rig, VIEW_CONFIGURED, error) || !rig_choose_cpus(rig, error))
		return false;
	describe_capture(rig, transcript, json_set_object(facts, "capture"));
	return true;
}

/* What the worker finds in the packets of the rig's first CPU. */
static json_object *survey_stream(const struct rig *rig, GError **error)
{
	g_autofree char *id = g_strdup_printf("%" PRId64, rig->session->id);
	g_autofree char *text =
		run_worker_verb(rig->store, (const char *[]){ "survey", id, NULL }, error);
	g_autoptr(json_object) streams = text ? json_tokener_parse(text) : NULL;
	json_object *stream;

	for (size_t i = 0; streams && (stream = json_object_array_get_idx(streams, i)); i++)
		if (number_in(stream, "cpu") == rig->cpus[0])
			return json_object_get(stream);
	if (text)
		set_error(error, 0, "the workload left no trace");
	return NULL;
}

static double real_in(json_object *object, const char *key)
{
	return json_object_get_double(json_object_object_get(object, key));
}

static void describe_flow(struct transcript *transcript, json_object *flow, int64_t ring_bytes)
{
	transcript_add(transcript, STYLE_PLAIN, "rate",
		       "The workload makes %s of trace a second, at %.2f bytes an instruction.",
		       format_size((uint64_t)number_in(flow, "bytes_per_second")).text,
		       real_in(flow, "bytes_per_instruction"));
	transcript_add(transcript, STYLE_PLAIN, "ring", "A ring of %s covers %s of it.",
		       format_size((uint64_t)ring_bytes).text,
		       format_duration(number_in(flow, "ring_covers_ns")).text);
	transcript_add(transcript, STYLE_PLAIN, "timestamps",
		       "There are %.1f to 1,000 branches; the source of times is '%s'.",
		       1000 * real_in(flow, "timestamps_per_branch"), text_in(flow, "time_source"));
	transcript_add(transcript, STYLE_PLAIN, "engine",
		       "%s: the fast engine follows %.0f%% of the bytes, and OpenCSD the rest.",
		       text_in(flow, "engine"), 100 * real_in(flow, "fast_share"));
}

static void add_flow(json_object *flow, json_object *survey, sqlite3_stmt *stream,
		     double instructions_per_ns, int64_t ring_bytes)
{
	const int64_t bytes = number_in(survey, "bytes"), fast = number_in(survey, "fast_bytes");
	const double density = (double)bytes / (double)sql_int64(stream, 0, 0);

	json_set(flow, "bytes_per_instruction", json_real(density));
	json_set_int(flow, "bytes_per_second", (int64_t)(density * instructions_per_ns * NS_PER_S));
	json_set_int(flow, "ring_covers_ns",
		     (int64_t)((double)ring_bytes / (density * instructions_per_ns)));
	json_set(flow, "timestamps_per_branch",
		 json_real((double)number_in(survey, "timestamps") /
			   (double)sql_int64(stream, 1, 0)));
	json_set_text(flow, "time_source", sql_text(stream, 2, NULL));
	json_set_text(flow, "engine", fast == bytes ? "fast" : fast ? "both" : "opencsd");
	json_set(flow, "fast_share", json_real((double)fast / (double)bytes));
}

/* The ring holds only the walk's end, which gives the bytes for each instruction. */
static bool measure_flow(struct rig *rig, struct transcript *transcript, json_object *facts,
			 GError **error)
{
	const int64_t ring_bytes =
		number_in(json_object_object_get(facts, "capture"), "ring_bytes");
	g_autoptr(json_object) survey = NULL;
	g_autoptr(sqlite3_stmt) stream = NULL;
	int64_t id, walk_ns;
	json_object *flow;

	if (!rig_begin(rig, VIEW_WORKLOAD, error) ||
	    !workload_walk(rig->workload, steps_to_wrap(rig), &walk_ns, error) ||
	    !rig_snapshot(rig, &id, error) || !rig_open_session(rig, id, error) ||
	    !(survey = survey_stream(rig, error)))
		return false;
	stream = session_query(
		rig->session,
		"SELECT instructions, ranges, time_source FROM streams WHERE cpu = ? AND instructions"
		" AND instructions < 1.1 * (SELECT sum(instructions) FROM threads WHERE tid = ?)"
		" AND NOT EXISTS (SELECT 1 FROM gaps WHERE reason IN ('damaged', 'mismatch'))",
		"ii", rig->cpus[0], rig->workload->pid);
	if (!session_next(rig->session, stream))
		return fail(error, "the ring does not hold sound trace of the workload");
	flow = json_set_object(facts, "flow");
	add_flow(flow, survey, stream, (double)rig->workload->instructions / (double)walk_ns,
		 ring_bytes);
	describe_flow(transcript, flow, ring_bytes);
	return true;
}

static bool measure_cost(struct rig *rig, struct transcript *transcript, json_object *facts,
			 GError **error)
{
	g_autoptr(json_object) cost = json_object_new_object();
	cpu_set_t allowed = { 0 };
	bool measured;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	measured = rig_set_view(rig, VIEW_CONFIGURED, error) &&
		   measure_overhead(rig->daemon, cost, error);
	sched_setaffinity(0, sizeof(allowed), &allowed);
	if (!measured)
		return false;
	transcript_add(
		transcript, STYLE_PLAIN, "overhead",
		"Tracing slows a sort by %.2f%%; half of %s pairs lie between %.2f%% and %.2f%%.",
		real_in(cost, "median_percent"), text_in(cost, "pairs"),
		real_in(cost, "lower_quartile_percent"), real_in(cost, "upper_quartile_percent"));
	if (*text_in(cost, "meaningless"))
		transcript_add(transcript, STYLE_ALERT, "",
			       "%s Nor do the rate and the ring's time.",
			       text_in(cost, "meaningless"));
	json_set(facts, "overhead", g_steal_pointer(&cost));
	return true;
}

void trace_measure(struct rig *rig, struct transcript *transcript, json_object *facts)
{
	static const struct {
		const char *name;
		typeof(measure_flow) *measure;
	} figures[] = { { "flow", measure_flow }, { "overhead", measure_cost } };

	for (size_t i = 0; i < G_N_ELEMENTS(figures); i++) {
		g_autoptr(GError) error = NULL;
		g_autofree char *reason = NULL;

		if (figures[i].measure(rig, transcript, facts, &error))
			continue;
		reason = without_paths(error->message);
		json_set_text(json_set_object(facts, figures[i].name), "not_measured", reason);
		transcript_add(transcript, STYLE_BOLD, "not measured", "%s: %s.", figures[i].name,
			       reason);
	}
}
