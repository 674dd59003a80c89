/* Rules on any tracepoint. */
#include "daemon/runtime/tracefs.h"
#include "daemon/trigger/probes.h"
#include "daemon/trigger/rule_pause.h"
#include "daemon/trigger/source.h"

struct tracepoint_source {
	struct event_source source;
	struct rule *rule;
	struct tracepoint *tracepoint;
	struct probes *probes;
	struct rule_pause *pause;
	const struct probe_record *sample; /* that is being taken */
};

static char *describe(const struct event *event)
{
	const struct tracepoint_source *source = event->detail;
	g_autofree char *fields = tracepoint_describe(source->tracepoint, source->sample);

	return g_strconcat(fields, ", in " PROCESS_MARK, NULL);
}

static void take(void *context, const struct probe_record *sample)
{
	struct tracepoint_source *source = context;

	source->sample = sample;
	gate_event(source->rule,
		   &(struct event){ sample->pid, sample->tid, sample->cpu, sample->at_ns, describe,
				    .detail = source, .n_marks = 1, .marked = { sample->pid } });
}

static bool source_refresh(struct event_source *base, GError **error)
{
	return probes_cover(((struct tracepoint_source *)base)->probes, error);
}

static void source_free(struct event_source *base)
{
	struct tracepoint_source *source = (struct tracepoint_source *)base;

	rule_pause_free(source->pause);
	probes_free(source->probes);
	tracepoint_free(source->tracepoint);
	g_free(source);
}

struct event_source *tracepoint_source_open(struct rule *rule,
					    UNUSED const struct source_context *context,
					    GError **error)
{
	struct tracepoint_source *source = g_new0(struct tracepoint_source, 1);

	source->source = (struct event_source){ .free = source_free, .refresh = source_refresh };
	source->rule = rule;
	source->tracepoint = tracepoint_find(rule->config->tracepoint.name, error);
	if (source->tracepoint)
		source->probes =
			probes_new(rule, (struct probe_reader){ take, NULL, source }, error);
	if (source->probes)
		tracepoint_add_to(source->tracepoint, source->probes,
				  rule->config->tracepoint.filter, 0);
	if (!source->probes || !probes_cover(source->probes, error)) {
		source_free(&source->source);
		return NULL;
	}
	source->pause = rule_pause_new(rule, rule->config->tracepoint.name,
				       rule->config->tracepoint.filter);
	return &source->source;
}
