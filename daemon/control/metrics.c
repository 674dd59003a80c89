#include "daemon/control/metrics.h"

#include <string.h>

struct metric {
	const char *name; /* after "backtrail_"; a counter's ends in "_total" */
	const char *section, *key;
	const char *help;
	const char *label, *label_key; /* where the section is an array */
	const char *equals;	       /* for a text: the value that counts as 1 */
};

#define BY_CPU "cpu", "cpu"
#define BY_SOURCE "source", "kind"
#define BY_RULE "rule", "name"
#define PLAIN NULL, NULL, NULL

/* A key that ends in _ns is given in seconds. */
static const struct metric metrics[] = {
	{ "recording", NULL, "recording", "Whether any CPU is being traced.", PLAIN },
	{ "paused", NULL, "state", "Whether recording is paused.", NULL, NULL, "paused" },
	{ "cpu_recording", "cpus", "state", "Whether the CPU is being traced.", BY_CPU,
	  "recording" },
	{ "ring_bytes", "cpus", "ring_bytes", "The size of the CPU's ring.", BY_CPU, NULL },
	{ "ring_covers_seconds", "cpus", "covers_ns", "About how far back the ring reaches.",
	  BY_CPU, NULL },
	{ "ring_restarts_total", "cpus", "restarts", "Restarts of a sink that stopped.", BY_CPU,
	  NULL },
	{ "source_recording", "sources", "state", "Whether the source is being recorded.",
	  BY_SOURCE, "recording" },
	{ "source_covers_seconds", "sources", "covers_ns", "How far back it is complete.",
	  BY_SOURCE, NULL },
	{ "rule_armed", "triggers", "state", "Whether the rule can fire.", BY_RULE, "armed" },
	{ "rule_events_total", "triggers", "events", "Events that the rule saw.", BY_RULE, NULL },
	{ "rule_sessions_total", "triggers", "sessions", "Freezes that it caused.", BY_RULE, NULL },
	{ "rule_noted_total", "triggers", "noted", "Events noted on another session.", BY_RULE,
	  NULL },
	{ "rule_suppressed_total", "triggers", "suppressed", "Events over a limit.", BY_RULE,
	  NULL },
	{ "rule_dropped_total", "triggers", "dropped", "Events while busy or paused.", BY_RULE,
	  NULL },
	{ "rule_hits_total", "triggers", "hits", "Hits of its probes.", BY_RULE, NULL },
	{ "rule_hits_per_second", "triggers", "hits_per_second", "Those of the last second.",
	  BY_RULE, NULL },
	{ "rule_cost_seconds_total", "triggers", "cost_ns",
	  "The estimated time that hits took from programs.", BY_RULE, NULL },
	{ "rule_overhead_ratio", "triggers", "overhead",
	  "That of the last second, as a share of one CPU.", BY_RULE, NULL },
	{ "rule_suspensions_total", "triggers", "suspensions",
	  "Times that max_overhead took its probes out.", BY_RULE, NULL },
	{ "triggers_total", "totals", "sessions", "Freezes, manual ones included.", PLAIN },
	{ "triggers_suppressed_total", "totals", "suppressed", "Events over a limit.", PLAIN },
	{ "triggers_dropped_total", "totals", "dropped", "Events while busy or paused.", PLAIN },
	{ "daily_bytes", "limits", "bytes_in_last_day", "What was used of the daily budget.",
	  PLAIN },
	{ "store_sessions", "store", "sessions", "Sessions in the store.", PLAIN },
	{ "store_bytes", "store", "bytes", "The size of the store.", PLAIN },
	{ "store_max_bytes", "store", "max_bytes", "The bound on that size.", PLAIN },
	{ "store_free_bytes", "store", "free_bytes", "Free space on the store's disk.", PLAIN },
	{ "sessions_undecoded", "store", "undecoded", "Sessions that wait to be decoded.", PLAIN },
	{ "sessions_saved_total", "store", "saved", "Sessions that were saved.", PLAIN },
	{ "sessions_removed_total", "store", "removed", "Sessions that retention removed.", PLAIN },
	{ "save_failures_total", "store", "save_failures", "Sessions that were lost.", PLAIN },
	{ "save_wait_seconds", "store", "save_wait_ns", "The wait of the oldest unsaved session.",
	  PLAIN },
	{ "decode_failures_total", "store", "decode_failures", "Failures to decode.", PLAIN },
	{ "history_processes", "history", "processes", "Processes that are followed.", PLAIN },
	{ "history_seconds", "history", "log_span_ns", "How far back history reaches.", PLAIN },
	{ "history_lost_records_total", "history", "lost_records", "Records that were lost.",
	  PLAIN },
	{ "daemon_cpu_seconds_total", "daemon", "cpu_ns", "The daemon's CPU time.", PLAIN },
	{ "worker_cpu_seconds_total", "daemon", "worker_cpu_ns", "Its workers' CPU time.", PLAIN },
	{ "daemon_resident_bytes", "daemon", "resident_bytes", "The daemon's memory.", PLAIN },
	{ "daemon_uptime_seconds", "daemon", "uptime_ns", "The time since it started.", PLAIN },
};

static void add_label(GString *text, const char *name, const char *value)
{
	g_string_append_printf(text, "{%s=\"", name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			g_string_append_c(text, '\\');
		g_string_append_c(text, *value);
	}
	g_string_append(text, "\"}");
}

static void add_sample(GString *text, const struct metric *metric, json_object *object)
{
	json_object *value = json_object_object_get(object, metric->key);

	/* A rule that a client armed may have the name of another. */
	if (!value || json_object_get_boolean(json_object_object_get(object, "once")))
		return;
	g_string_append_printf(text, "backtrail_%s", metric->name);
	if (metric->label)
		add_label(
			text, metric->label,
			json_object_get_string(json_object_object_get(object, metric->label_key)));
	if (metric->equals)
		g_string_append_printf(text, " %d\n",
				       !strcmp(json_object_get_string(value), metric->equals));
	else if (g_str_has_suffix(metric->key, "_ns"))
		g_string_append_printf(text, " %.6f\n", json_object_get_double(value) / NS_PER_S);
	else if (json_object_is_type(value, json_type_double))
		g_string_append_printf(text, " %.6f\n", json_object_get_double(value));
	else
		g_string_append_printf(text, " %" PRId64 "\n", json_object_get_int64(value));
}

char *metrics_format(json_object *status)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(metrics); i++) {
		const struct metric *metric = &metrics[i];
		json_object *section =
			metric->section ? json_object_object_get(status, metric->section) : status;

		g_string_append_printf(text, "# HELP backtrail_%s %s\n# TYPE backtrail_%s %s\n",
				       metric->name, metric->help, metric->name,
				       g_str_has_suffix(metric->name, "_total") ? "counter"
										: "gauge");
		if (!metric->label)
			add_sample(text, metric, section);
		for (size_t row = 0;
		     metric->label && section && row < json_object_array_length(section); row++)
			add_sample(text, metric, json_object_array_get_idx(section, row));
	}
	return g_string_free(text, false);
}
