#include "daemon/trigger/function/function_probes.h"

#include "common/base/units.h"
#include "daemon/trigger/function/hit_cost.h"
#include "daemon/trigger/function/slow_calls.h"
#include "daemon/trigger/rule_pause.h"

struct function_probes {
	struct function_plan plan;
	GArray *points;
	struct hit_costs costs;
	struct uprobe_event *event;
	struct probes *probes;
	struct rule_pause *pause;

	/* The freeze thread's. */
	struct slow_calls *calls;
	uint64_t lost;
	bool has_lost; /* since it last caught up */
	enum call_verdict verdict;
};

static char *describe(const struct event *event)
{
	static const char *const remarks[N_CALL_VERDICTS] = {
		[CALL_IS_PARKED] =
			"; unsure whether the call had ended: it is on a stack that its thread has left, as when a coroutine yields",
		[CALL_UNREADABLE] =
			"; unsure whether the call had ended: its stack could not be read",
		[CALL_UNLOCATED] =
			"; unsure whether the call had ended: its thread could not be sampled, as when it waits for a CPU",
		[CALL_AMBIGUOUS] =
			"; unsure whether the call had ended: a later call could have left the same stack",
	};
	const struct function_probes *probes = event->detail;
	const struct rule_config *config = probes->plan.rule->config;

	if (!config->function.slower_than_ns)
		return g_strdup_printf("%s was called in " PROCESS_MARK, config->function.name);
	return g_strdup_printf("%s took longer than %s in " PROCESS_MARK "%s",
			       config->function.name,
			       format_duration(config->function.slower_than_ns).text,
			       remarks[probes->verdict] ?: "");
}

/* Hits that were lost cost as much, and were most likely those of the thread that comes next. */
static void take(void *context, const struct probe_record *sample)
{
	struct function_probes *probes = context;
	const uint64_t lost = probes_lost(probes->probes) - probes->lost;
	struct hits hits = { sample->pid, sample->tid, sample->at_ns, .count = 1 + lost };
	const struct probe_point *point;
	struct uprobe_hit hit;

	if (!uprobe_event_read(probes->event, sample, &hit) || hit.point >= probes->points->len)
		return;
	point = &g_array_index(probes->points, struct probe_point, hit.point);
	probes->lost += lost;
	probes->has_lost |= lost > 0;
	if (!probes->calls)
		gate_event(probes->plan.rule,
			   &(struct event){ sample->pid, sample->tid, sample->cpu, sample->at_ns,
					    describe, .detail = probes, .n_marks = 1,
					    .marked = { sample->pid } });
	else if (!probes->has_lost)
		hits.foreign = !slow_calls_take(probes->calls, sample, &hit, point) &&
			       point->roles & POINT_FOLLOWED;
	hits.cost_ns =
		(int64_t)hits.count * (point->roles & POINT_STEPPED ? probes->costs.stepped_ns
								    : probes->costs.emulated_ns);
	probes->plan.count(probes->plan.context, &hits);
}

static int64_t caught_up(void *context, int64_t now, bool lost)
{
	struct function_probes *probes = context;

	lost |= probes->has_lost;
	probes->has_lost = false;
	return slow_calls_catch_up(probes->calls, now, lost);
}

static void take_slow_call(void *context, const struct open_call *call, enum call_verdict verdict)
{
	struct function_probes *probes = context;
	struct rule *rule = probes->plan.rule;

	probes->verdict = verdict;
	gate_event(rule, &(struct event){ call->pid, call->tid, call->cpu,
					  call->entered_ns + rule->config->function.slower_than_ns,
					  describe, .detail = probes, .n_marks = 1,
					  .marked = { call->pid }, .stack = call->stack });
}

static void look(void *probes)
{
	probes_look(((struct function_probes *)probes)->probes);
}

static void count_overflow(void *probes)
{
	((struct function_probes *)probes)->plan.rule->overflows++;
}

static GArray *choose_points(const struct function_plan *plan)
{
	GArray *points = g_array_new(false, false, sizeof(struct probe_point));
	const uint32_t wanted = plan->rule->config->function.slower_than_ns
					? POINT_ENTRY | POINT_EXIT | POINT_JUMP | POINT_AGAIN
					: POINT_ENTRY;

	for (uint32_t i = 0; i < plan->reply->n_points; i++) {
		struct probe_point point = plan->reply->points[i];

		if (!plan->follows && point.roles & POINT_HANDOVER)
			point.roles |= POINT_JUMP;
		if (point.roles & wanted && (plan->follows || !(point.roles & POINT_FOLLOWED)))
			g_array_append_val(points, point);
	}
	return points;
}

bool function_probes_cover(struct function_probes *probes, GError **error)
{
	if (probes_cover(probes->probes, error))
		return true;
	g_prefix_error(error, "cannot place a uprobe: ");
	return false;
}

struct function_probes *function_probes_new(struct function_plan plan, GError **error)
{
	AUTO(function_probes) struct function_probes *probes = g_new0(struct function_probes, 1);
	const int64_t threshold_ns = plan.rule->config->function.slower_than_ns;

	probes->plan = plan;
	probes->points = choose_points(&plan);
	if (!hit_costs_measure(threshold_ns, &probes->costs, error))
		return NULL;
	probes->event = uprobe_event_define(
		plan.file, (const void *)probes->points->data, probes->points->len,
		threshold_ns && plan.reply->shape.traits & TRAIT_GOROUTINES, error);
	if (!probes->event)
		return NULL;
	if (threshold_ns)
		probes->calls = slow_calls_new(threshold_ns, &plan.reply->shape,
					       (struct slow_calls_owner){ plan.rule->gate->thread,
									  take_slow_call, look,
									  count_overflow, probes });
	probes->probes = probes_new(
		plan.rule, (struct probe_reader){ take, threshold_ns ? caught_up : NULL, probes },
		error);
	if (!probes->probes)
		return NULL;
	tracepoint_add_to(probes->event->tracepoint, probes->probes, NULL, 0);
	if (!function_probes_cover(probes, error))
		return NULL;
	uprobe_event_opened(probes->event);
	if (!threshold_ns)
		probes->pause = rule_pause_new(plan.rule, probes->event->tracepoint->name, NULL);
	return g_steal_pointer(&probes);
}

/* At once, so that neither an answer of the stack thread nor a sample finds the other half gone. */
static void stop_reading(void *context)
{
	struct function_probes *probes = context;

	if (probes->probes)
		probes_stop(probes->probes);
	slow_calls_free(probes->calls);
}

void function_probes_free(struct function_probes *probes)
{
	if (!probes)
		return;
	thread_call(probes->plan.rule->gate->thread, stop_reading, probes);
	rule_pause_free(probes->pause);
	probes_free(probes->probes);
	uprobe_event_free(probes->event);
	g_array_unref(probes->points);
	g_free(probes);
}
