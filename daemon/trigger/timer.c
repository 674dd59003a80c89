/* Rules that fire at an interval. */
#include "common/base/units.h"
#include "daemon/trigger/source.h"

struct timer_source {
	struct event_source source;
	struct rule *rule;
	struct timer timer;
	int64_t due_ns;
};

static char *describe(const struct event *event)
{
	const struct rule_config *config = event->detail;

	return g_strdup_printf("every %s", format_duration(config->interval_ns).text);
}

static void expired(void *context)
{
	struct timer_source *source = context;
	const struct rule_config *config = source->rule->config;

	gate_checked_event(source->rule, &(struct event){ -1, -1, -1, source->due_ns, describe,
							  .detail = config });
	source->due_ns +=
		((now_ns() - source->due_ns) / config->interval_ns + 1) * config->interval_ns;
	timer_set(&source->timer, source->due_ns);
}

static void source_free(struct event_source *base)
{
	struct timer_source *source = (struct timer_source *)base;

	rule_unwatch(source->rule, &source->timer.watch);
	timer_close(&source->timer);
	g_free(source);
}

struct event_source *timer_source_open(struct rule *rule,
				       UNUSED const struct source_context *context, GError **error)
{
	g_autofree struct timer_source *source = g_new0(struct timer_source, 1);

	source->source.free = source_free;
	source->rule = rule;
	source->due_ns = now_ns() + rule->config->interval_ns;
	if (!timer_open(&source->timer, expired, source, error))
		return NULL;
	timer_set(&source->timer, source->due_ns);
	rule_watch(rule, &source->timer.watch);
	return &g_steal_pointer(&source)->source;
}
