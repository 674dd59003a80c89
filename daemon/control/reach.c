#include "daemon/control/reach.h"

#include <string.h>

#include "common/base/units.h"

static int64_t number_at(json_object *object, const char *key)
{
	return json_object_get_int64(json_object_object_get(object, key));
}

static bool any_cpu_has(json_object *status, const char *key, const char *value)
{
	json_object *cpus = json_object_object_get(status, "cpus");

	for (size_t i = 0; i < json_object_array_length(cpus); i++) {
		json_object *member =
			json_object_object_get(json_object_array_get_idx(cpus, i), key);

		if (g_strcmp0(json_object_get_string(member), value) == 0)
			return true;
	}
	return false;
}

static char *remedy_for(json_object *status, int64_t reach_ns, int64_t threshold_ns)
{
	const uint64_t times = (uint64_t)(threshold_ns / reach_ns) + 1;
	GString *text = g_string_new("To reach further, ");

	if (!json_object_object_get(status, "scope"))
		g_string_append(text, "hold trace to one unit with capture.scope, ");
	if (json_object_get_boolean(json_object_object_get(status, "kernel")))
		g_string_append(text, "set capture.kernel to false, ");
	if (any_cpu_has(status, "timestamps", "dense"))
		g_string_append(text, "set capture.timestamps to sparse (from Linux 7.0) or off, ");
	g_string_append_printf(
		text,
		"trace fewer CPUs, or raise capture.memory, which would take about %s times its %s.",
		format_count(times).text,
		format_size((uint64_t)number_at(status, "memory_bytes")).text);
	g_string_append(
		text, json_object_array_length(json_object_object_get(status, "sources")) > 1
			      ? " Samples and waits cover the rest."
			      : " With capture.mode auto, samples and waits would cover the rest.");
	return g_string_free(text, false);
}

void reach_add_warnings(json_object *status)
{
	json_object *rules = json_object_object_get(status, "triggers");
	const int64_t reach_ns = number_at(status, "reach_ns");
	g_autofree char *remedy = NULL;
	int64_t longest_ns = 0;

	for (size_t i = 0; i < json_object_array_length(rules); i++) {
		json_object *rule = json_object_array_get_idx(rules, i);
		const int64_t threshold_ns = number_at(rule, "threshold_ns");
		g_autofree char *warning = NULL;

		if (reach_ns > 0 && threshold_ns > reach_ns) {
			warning = g_strdup_printf(
				"'%s' freezes the trace %s after its incident begins, but the fastest-filling ring reaches back about %s",
				json_object_get_string(json_object_object_get(rule, "name")),
				format_duration(threshold_ns).text, format_duration(reach_ns).text);
			longest_ns = MAX(longest_ns, threshold_ns);
		}
		json_set_text(rule, "reach_warning", warning);
	}
	if (longest_ns)
		remedy = remedy_for(status, reach_ns, longest_ns);
	json_set_text(status, "reach_remedy", remedy);
}
