#include "daemon/trigger/gate.h"

#include <unistd.h>

#include "daemon/trigger/source.h"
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
	struct trigger trigger = make_trigger(rule, event);

	if (incident_add(rule->gate->saving, &trigger))
		return true;
	trigger_clear(&trigger);
	return false;
}

static bool next_has_room(const struct gate *gate)
{
	return !gate->next || incident_has_room(gate->next);
}

/* The rings are frozen for it as soon as the snapshot's memory is free. */
static void add_to_next(struct gate *gate, struct event_counts *counts,
			const struct trigger *trigger, bool limited)
{
	COUNT(gate, counts, sessions, !gate->next);
	COUNT(gate, counts, noted, !!gate->next);
	gate->next = gate->next ?: g_new0(struct incident, 1);
	gate->next->limited |= limited;
	incident_add(gate->next, trigger);
}

static void wait_for_memory(struct rule *rule, const struct event *event)
{
	struct trigger trigger = make_trigger(rule, event);

	if (!rule->gate->next)
		limiter_add(&rule->limiter, now_ns());
	add_to_next(rule->gate, &rule->counts, &trigger, !rule->ticket);
}

static void fire(struct rule *rule, const struct event *event)
{
	struct gate *gate = rule->gate;

	if (!within_limits(rule, now_ns())) {
		COUNT(gate, &rule->counts, suppressed, 1);
		return;
	}
	if (gate->closed) {
		COUNT(gate, &rule->counts, dropped, 1);
		return;
	}
	/* A client that waits for its rule must not be given a session from before the event. */
	if (!gate->saving) {
		begin_session(rule, event);
		COUNT(gate, &rule->counts, sessions, 1);
	} else if (!rule->ticket && incident_has_room(gate->saving) && note(rule, event)) {
		COUNT(gate, &rule->counts, noted, 1);
	} else if (next_has_room(gate)) {
		wait_for_memory(rule, event);
	} else {
		COUNT(gate, &rule->counts, dropped, 1);
		return;
	}
	rule->live = !rule->ticket;
}

void gate_checked_event(struct rule *rule, const struct event *event)
{
	if (!rule->live)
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

static void carry_on_from(struct rule *rule, struct rule *old)
{
	unsigned place;

	if (g_ptr_array_find(rule->gate->rules, old, &place))
		rule->gate->rules->pdata[place] = rule;
	old->live = false;
	rule->counts = old->counts;
	rule->limiter = old->limiter;
	rule->delayed = old->delayed;
	old->limiter = (struct limiter){ 0 };
	old->delayed = (struct trigger){ 0 };
	timer_close(&old->delay);
	if (rule->delayed.rule && rule->delay.expired)
		timer_set(&rule->delay, rule->delayed.event_ns + rule->config->delay_ns);
	else if (rule->delayed.rule)
		gate_delay_ended(rule);
}

void gate_admit(struct rule *rule, struct rule *old)
{
	if (old)
		carry_on_from(rule, old);
	rule->live = rule->source != NULL;
}

void gate_withdraw(struct rule *rule)
{
	COUNT(rule->gate, &rule->counts, dropped, rule->delayed.rule != NULL);
	timer_close(&rule->delay);
	g_ptr_array_remove(rule->gate->rules, rule);
}

void gate_event(struct rule *rule, const struct event *event)
{
	if (subject_matches(rule, event))
		gate_checked_event(rule, event);
}

void gate_events_lost(struct rule *rule, uint64_t count)
{
	if (!rule->live)
		return;
	COUNT(rule->gate, &rule->counts, events, count);
	if (within_limits(rule, now_ns()))
		COUNT(rule->gate, &rule->counts, dropped, count);
	else
		COUNT(rule->gate, &rule->counts, suppressed, count);
}

static void freeze_next(struct gate *gate)
{
	int64_t freeze_ns;

	if (gate->saving || !gate->next)
		return;
	freeze_ns = freeze(gate, -1);
	collect(gate, g_steal_pointer(&gate->next), freeze_ns);
}

const char *gate_request(struct gate *gate, struct trigger *trigger, bool limited)
{
	const char *refusal = limited ? overall_refusal(gate, now_ns()) : NULL;

	COUNT(gate, &gate->manual, events, 1);
	if (refusal) {
		COUNT(gate, &gate->manual, suppressed, 1);
	} else if (gate->closed || !next_has_room(gate)) {
		refusal = gate->closed ?: "too many triggers are waiting for a session to be saved";
		COUNT(gate, &gate->manual, dropped, 1);
	}
	if (refusal) {
		trigger_clear(trigger);
		return refusal;
	}
	add_to_next(gate, &gate->manual, trigger, limited);
	freeze_next(gate);
	return NULL;
}

void gate_release(struct gate *gate)
{
	gate->saving = NULL;
	freeze_next(gate);
}

static void add_counts(json_object *object, const struct event_counts *counts)
{
	json_set_count(object, "events", counts->events);
	json_set_count(object, "sessions", counts->sessions);
	json_set_count(object, "noted", counts->noted);
	json_set_count(object, "suppressed", counts->suppressed);
	json_set_count(object, "dropped", counts->dropped);
}

static const char *remark_on(const struct rule *rule)
{
	if (rule->problem)
		return rule->problem;
	if (rule->lacks_cpus)
		return "some CPUs are not watched; the daemon's log says why";
	return rule->overflows ? "calls have come too fast to be timed, and a slow one may have "
				 "been missed"
			       : rule->note;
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
		json_set_text(row, "reason", remark_on(rule));
		json_set_count(row, "overflows", rule->overflows);
		add_counts(row, &rule->counts);
		if (rule->source && rule->source->status)
			rule->source->status(rule->source, row);
	}
	add_counts(json_set_object(status, "manual"), &gate->manual);
	add_counts(json_set_object(status, "totals"), &gate->total);
	json_set_text(limits, "reached", overall_refusal(gate, now_ns()));
	json_set_count(limits, "bytes_in_last_day", budget_spent(&gate->budget, now_ns()));
}
