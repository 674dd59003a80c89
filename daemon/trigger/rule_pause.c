#include "daemon/trigger/rule_pause.h"

#include "daemon/capture/pause_plan.h"
#include "daemon/runtime/tracefs.h"

struct rule_pause {
	struct pause_plan plan;
	struct gate *gate;
	struct tracepoint_hold hold;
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

struct rule_pause *rule_pause_new(struct rule *rule, const char *tracepoint, const char *filter)
{
	const struct tracepoint_hold hold = rule->config->delay_ns ? (struct tracepoint_hold){ 0 }
								   : tracepoint_hold(tracepoint);
	struct rule_pause *pause;

	if (!hold.id)
		return NULL;
	pause = g_new(struct rule_pause, 1);
	*pause = (struct rule_pause){ { hold.id, g_strdup(filter) }, rule->gate, hold };
	thread_call(rule->gate->thread, toggle, pause);
	return pause;
}

void rule_pause_free(struct rule_pause *pause)
{
	if (!pause)
		return;
	thread_call(pause->gate->thread, toggle, pause);
	tracepoint_release(&pause->hold);
	g_free(pause->plan.filter);
	g_free(pause);
}
