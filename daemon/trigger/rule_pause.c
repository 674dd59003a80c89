#include "daemon/trigger/rule_pause.h"

#include "daemon/capture/pause_plan.h"

struct rule_pause {
	struct pause_plan plan;
	struct gate *gate;
	int hold;
};

/* Adds the plan if the gate lacks it, and otherwise removes it. */
static void toggle(void *context)
{
	struct rule_pause *pause = context;
	const struct freeze_target *target = &pause->gate->backlog.target;

	if (!g_ptr_array_remove(pause->gate->pause_plans, &pause->plan))
		g_ptr_array_add(pause->gate->pause_plans, &pause->plan);
	target->follow_pause_plans(target->context);
}

struct rule_pause *rule_pause_new(struct rule *rule, const struct tracepoint *tracepoint,
				  const char *filter)
{
	struct rule_pause *pause;

	if (rule->config->delay_ns)
		return NULL;
	pause = g_new(struct rule_pause, 1);
	*pause = (struct rule_pause){ { tracepoint->id, g_strdup(filter) },
				      rule->gate,
				      tracepoint_hold(tracepoint) };
	thread_call(rule->gate->thread, toggle, pause);
	return pause;
}

void rule_pause_free(struct rule_pause *pause)
{
	if (!pause)
		return;
	thread_call(pause->gate->thread, toggle, pause);
	close_fd(&pause->hold);
	g_free(pause->plan.filter);
	g_free(pause);
}
