#include "daemon/trigger/gate.h"

#include <unistd.h>

#include "daemon/trigger/subject.h"

#define COUNT(gate, counts, outcome, number) \
	((counts)->outcome += (number), (gate)->total.outcome += (number))

void gate_init(struct gate *gate, struct thread *thread, struct gate_target target)
{
	*gate = (struct gate){
		.thread = thread,
		.target = target,
		.own_pid = getpid(),
		.limits.daily_bytes = UINT64_MAX,
		.rules = g_ptr_array_new(),
	};
}

void gate_clear(struct gate *gate)
{
	g_clear_pointer(&gate->rules, g_ptr_array_unref);
	g_clear_pointer(&gate->next, incident_free);
	limiter_clear(&gate->overall);
}

static const char *overall_refusal(struct gate *gate, int64_t now)
{
	if (!limiter_allows(&gate->overall, gate->limits.overall, now))
		return "the overall rate limit (limits.overall) has been reached";
	if (budget_spent(&gate->budget, now) >= gate->limits.daily_bytes)
		return "the daily byte budget (limits.daily_bytes) is used up";
	return NULL;
}

static bool within_limits(struct rule *rule, int64_t now)
{
	return rule->ticket || (limiter_allows(&rule->limiter, rule->config->limit, now) &&
				!overall_refusal(rule->gate, now));
}

static int64_t freeze(struct gate *gate, int cpu)
{
	int64_t now = now_ns();

	gate->target.freeze(gate->target.context, cpu);
	return now;
}

static void collect(struct gate *gate, struct incident *incident, int64_t freeze_ns)
{
	incident->freeze_ns = freeze_ns;
	if (incident->limited)
		limiter_add(&gate->overall, freeze_ns);
	gate->saving = incident;
	gate->target.collect(gate->target.context, incident);
}

static struct trigger make_trigger(const struct rule *rule, const struct event *event)
{
	g_autofree char *what = event->describe(event);

	return (struct trigger){
		.rule = g_strdup(rule->config->name),
		.reason = rule->reason ? g_strdup_printf("%s: %s", rule->reason, what)
				       : g_steal_pointer(&what),
		.tid = event->tid,
		.cpu = event->cpu,
		.event_ns = event->at_ns,
		.ticket = rule->ticket,
		.is_signal = rule->config->kind == RULE_SIGNAL,
	};
}

static void begin_session(struct rule *rule, const struct event *event)
{
	int64_t freeze_ns = freeze(rule->gate, event->cpu);
	struct incident *incident = g_new0(struct incident, 1);
	struct trigger trigger = make_trigger(rule, event);

	incident->limited = !rule->ticket;
	incident_add(incident, &trigger);
	limiter_add(&rule->limiter, freeze_ns);
	collect(rule->gate, incident, freeze_ns);
}

static bool note(struct rule *rule, const struct event *event)
{
	struct trigger trigger;

	if (!incident_has_room(rule->gate->saving))
		return false;
	trigger = make_trigger(rule, event);
	if (incident_add(rule->gate->saving, &trigger))
		return true;
	trigger_clear(&trigger);
	return false;
}

static void fire(struct rule *rule, const struct event *event)
{
	struct gate *gate = rule->gate;

	if (!within_limits(rule, now_ns())) {
		COUNT(gate, &rule->counts, suppressed, 1);
		return;
	}
	if (!gate->closed && !gate->saving) {
		begin_session(rule, event);
		COUNT(gate, &rule->counts, sessions, 1);
	} else if (!gate->closed && note(rule, event)) {
		COUNT(gate, &rule->counts, noted, 1);
	} else {
		COUNT(gate, &rule->counts, dropped, 1);
		return;
	}
	rule->spent = rule->ticket;
}

void gate_checked_event(struct rule *rule, const struct event *event)
{
	if (rule->spent)
		return;
	COUNT(rule->gate, &rule->counts, events, 1);
	if (!rule->config->delay_ns) {
		fire(rule, event);
	} else if (rule->delayed.rule || !within_limits(rule, now_ns())) {
		COUNT(rule->gate, &rule->counts, suppressed, 1);
	} else {
		rule->delayed = (struct trigger){ g_strdup(rule->config->name),
						  event->describe(event),
						  event->tid,
						  event->cpu,
						  event->at_ns,
						  0,
						  false };
		timer_set(&rule->delay, event->at_ns + rule->config->delay_ns);
	}
}

void gate_delay_ended(void *context)
{
	struct rule *rule = context;
	const struct event event = {
		.tid = rule->delayed.tid,
		.cpu = rule->delayed.cpu,
		.at_ns = rule->delayed.event_ns,
		.describe = describe_by_text,
		.detail = rule->delayed.reason,
	};

	fire(rule, &event);
	trigger_clear(&rule->delayed);
}

void gate_event(struct rule *rule, const struct event *event)
{
	if (subject_matches(rule, event))
		gate_checked_event(rule, event);
}

void gate_events_lost(struct rule *rule, uint64_t count)
{
	COUNT(rule->gate, &rule->counts, events, count);
	if (within_limits(rule, now_ns()))
		COUNT(rule->gate, &rule->counts, dropped, count);
	else
		COUNT(rule->gate, &rule->counts, suppressed, count);
}

static void serve_requests(struct gate *gate)
{
	int64_t freeze_ns;

	if (gate->saving || !gate->next)
		return;
	freeze_ns = freeze(gate, -1);
	COUNT(gate, &gate->manual, sessions, 1);
	COUNT(gate, &gate->manual, noted, incident_count(gate->next) - 1);
	collect(gate, g_steal_pointer(&gate->next), freeze_ns);
}

const char *gate_request(struct gate *gate, struct trigger *trigger, bool limited)
{
	const char *refusal = limited ? overall_refusal(gate, now_ns()) : NULL;

	COUNT(gate, &gate->manual, events, 1);
	if (refusal) {
		COUNT(gate, &gate->manual, suppressed, 1);
	} else if (gate->closed || (gate->next && !incident_has_room(gate->next))) {
		refusal = gate->closed ?: "too many triggers are waiting for a session to be saved";
		COUNT(gate, &gate->manual, dropped, 1);
	}
	if (refusal) {
		trigger_clear(trigger);
		return refusal;
	}
	gate->next = gate->next ?: g_new0(struct incident, 1);
	gate->next->limited |= limited;
	incident_add(gate->next, trigger);
	serve_requests(gate);
	return NULL;
}

void gate_release(struct gate *gate)
{
	gate->saving = NULL;
	serve_requests(gate);
}

static void add_counts(json_object *object, const struct event_counts *counts)
{
	json_set_count(object, "events", counts->events);
	json_set_count(object, "sessions", counts->sessions);
	json_set_count(object, "noted", counts->noted);
	json_set_count(object, "suppressed", counts->suppressed);
	json_set_count(object, "dropped", counts->dropped);
}

void gate_status(struct gate *gate, json_object *status)
{
	json_object *rules = json_set_array(status, "triggers");
	json_object *limits = json_set_object(status, "limits");

	for (unsigned i = 0; i < gate->rules->len; i++) {
		const struct rule *rule = gate->rules->pdata[i];
		json_object *row = json_append_object(rules);

		json_set_text(row, "name", rule->config->name);
		json_set_text(row, "kind", rule_kind_names[rule->config->kind]);
		json_set_bool(row, "once", rule->ticket);
		json_set_text(row, "state", rule->problem ? "unavailable" : "armed");
		json_set_text(row, "reason", rule->problem ?: rule->note);
		add_counts(row, &rule->counts);
	}
	add_counts(json_set_object(status, "manual"), &gate->manual);
	add_counts(json_set_object(status, "totals"), &gate->total);
	json_set_text(limits, "reached", overall_refusal(gate, now_ns()));
	json_set_count(limits, "bytes_in_last_day", budget_spent(&gate->budget, now_ns()));
}
