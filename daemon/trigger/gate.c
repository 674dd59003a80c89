#include "daemon/trigger/gate.h"

#include <string.h>
#include <unistd.h>

#include "daemon/trigger/inquiries.h"
#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"

#define COUNT(gate, counts, which, number) \
	((counts)->which += (number), (gate)->total.which += (number))

#define DAY_NS (BUDGET_HOURS * NS_PER_HOUR)

void gate_init(struct gate *gate, struct thread *thread, struct thread *reader,
	       struct tracker *tracker, struct freeze_target target)
{
	*gate = (struct gate){
		.thread = thread,
		.tracker = tracker,
		.own_pid = getpid(),
		.limits.daily_bytes = UINT64_MAX,
		.rules = g_ptr_array_new(),
		.pause_plans = g_ptr_array_new(),
		.inquiries = inquiries_new(gate, reader),
	};
	backlog_init(&gate->backlog, target);
}

void gate_clear(struct gate *gate)
{
	g_clear_pointer(&gate->rules, g_ptr_array_unref);
	g_clear_pointer(&gate->pause_plans, g_ptr_array_unref);
	g_clear_pointer(&gate->inquiries, inquiries_free);
	backlog_clear(&gate->backlog);
	usage_clear(&gate->sessions);
	usage_clear(&gate->bytes);
}

static struct limit daily_limit(const struct gate *gate)
{
	return (struct limit){ gate->limits.daily_bytes, DAY_NS };
}

static const char *overall_refusal(struct gate *gate, int64_t now)
{
	if (limit_is_reached(limit_of_rate(gate->limits.overall), &gate->sessions, now))
		return "the overall rate limit (limits.overall) has been reached";
	if (limit_is_reached(daily_limit(gate), &gate->bytes, now))
		return "the daily byte budget (limits.daily_bytes) is used up";
	return NULL;
}

/* Why no program can have a session by @rule now, or NULL. */
static const char *general_refusal(struct rule *rule, int64_t now)
{
	if (rule->ticket)
		return NULL;
	if (limit_is_reached(limit_of_rate(rule->config->limit), &rule->sessions, now))
		return "the rule's limit has been reached";
	return overall_refusal(rule->gate, now);
}

/* Do programs cause its events themselves? Any other rule is charged as one program. */
static bool charges_programs(const struct rule_config *config)
{
	return config->kind == RULE_SIGNAL || config->kind == RULE_APPLICATION;
}

static bool serves_many_programs(const struct rule_config *config)
{
	char *const *names = config->processes;

	return charges_programs(config) && (!names || names[1] || strpbrk(names[0], "*?["));
}

/* Why @program has had its share, or NULL. Nothing is held back where nobody else could ask. */
static const char *share_refusal(struct rule *rule, const struct program *program, int64_t now)
{
	struct gate *gate = rule->gate;
	const bool is_shared = serves_many_programs(rule->config);

	if (rule->ticket || (!is_shared && gate->rules->len == 1))
		return NULL;
	if (is_shared &&
	    !limit_has_share(limit_of_rate(rule->config->limit), &rule->sessions, program, now))
		return "the rest of the rule's limit is kept for others";
	if (!limit_has_share(limit_of_rate(gate->limits.overall), &gate->sessions, program, now))
		return "the rest of limits.overall is kept for others";
	if (!limit_has_share(daily_limit(gate), &gate->bytes, program, now))
		return "the rest of limits.daily_bytes is kept for others";
	return NULL;
}

static bool is_reported_crash(const struct event *event)
{
	return event->crash && event->crash->program.key;
}

/* Its key is 0 if it has yet to be looked up. */
static struct program program_of(const struct rule *rule, const struct event *event)
{
	if (is_reported_crash(event))
		return event->crash->program;
	if (!charges_programs(rule->config))
		return program_of_rule(rule->config->name);
	return event->program ? *event->program : (struct program){ 0 };
}

/* A program that is not known passes only while there is room for anybody. */
static const char *refusal_of(struct rule *rule, const struct event *event)
{
	const int64_t now = now_ns();
	const struct program program = program_of(rule, event);

	return general_refusal(rule, now)
		       ?: share_refusal(rule, program.key ? &program : NULL, now);
}

static void suppress(struct rule *rule, const struct event *event, uint64_t count, const char *why)
{
	struct program program;

	COUNT(rule->gate, &rule->counts, suppressed, count);
	if (!charges_programs(rule->config))
		return;
	program = program_of(rule, event);
	suppressed_add(&rule->suppressed, rule->config->name, &program, count, why);
}

static bool suppresses(struct rule *rule, const struct event *event, uint64_t count)
{
	const char *refusal = refusal_of(rule, event);

	if (refusal)
		suppress(rule, event, count, refusal);
	return refusal;
}

struct firing {
	struct rule *rule;
	const struct event *event;
	struct program program; /* once there is a trigger */
};

static struct process_stacks *stacks_for(const struct rule *rule, const struct event *event)
{
	if (event->stacks || event->pid <= 0)
		return process_stacks_ref(event->stacks);
	return process_stacks_new((struct stack_order){ event->pid, event->tid, event->at_ns,
							rule->config->kind == RULE_SIGNAL,
							event->stack });
}

static struct trigger make_trigger(void *context)
{
	struct firing *firing = context;
	const struct rule *rule = firing->rule;
	const struct event *event = firing->event;
	const struct function_config *function =
		rule->config->kind == RULE_FUNCTION ? &rule->config->function : NULL;
	g_autofree char *what = event->describe(event);

	firing->program = program_of(rule, event);
	return (struct trigger){
		.rule = g_strdup(rule->config->name),
		.reason = rule->reason ? g_strdup_printf("%s: %s", rule->reason, what)
				       : g_steal_pointer(&what),
		.tid = event->tid,
		.cpu = event->cpu,
		.event_ns = event->at_ns,
		.pid = event->pid,
		.function = g_strdup(function ? function->name : NULL),
		.began_ns = function && function->slower_than_ns
				    ? event->at_ns - function->slower_than_ns
				    : 0,
		.ticket = rule->ticket,
		.program = firing->program,
		.stacks = stacks_for(rule, event),
	};
}

static void count_outcome(struct gate *gate, struct event_counts *counts,
			  enum claim_outcome outcome)
{
	COUNT(gate, counts, sessions, outcome == CLAIM_BEGAN_SESSION);
	COUNT(gate, counts, noted, outcome == CLAIM_NOTED);
	COUNT(gate, counts, dropped, outcome == CLAIM_DROPPED);
}

/* A client that waits for its rule must not be given a session from before the event. A delay asks
 * for a later freeze than a crash's own.
 */
static struct claim claim_for(struct firing *firing)
{
	const struct rule *rule = firing->rule;
	const struct event *event = firing->event;
	struct claim claim = {
		.need = rule->ticket ? NEEDS_LATER_FREEZE : NEEDS_ANY_SESSION,
		.cpu = event->cpu,
		.pid = event->pid,
		.at_ns = event->at_ns,
		.limited = !rule->ticket,
		.make_trigger = make_trigger,
		.context = firing,
	};

	if (event->crash && !rule->config->delay_ns) {
		claim.need = NEEDS_OWN_SESSION;
		claim.crash = (struct crash_identity){ event->pid, event->crash->fault_ns,
						       event->crash->program };
	}
	return claim;
}

static void fire(struct rule *rule, const struct event *event)
{
	struct gate *gate = rule->gate;
	struct firing firing = { rule, .event = event };
	const struct claim claim = claim_for(&firing);
	enum claim_outcome outcome;

	if (suppresses(rule, event, 1))
		return;
	outcome = gate->closed ? CLAIM_DROPPED : backlog_add(&gate->backlog, &claim);
	if (outcome == CLAIM_DROPPED && claim.need == NEEDS_OWN_SESSION && !gate->closed)
		suppress(rule, event, 1, "too many crashes are waiting to be saved");
	else
		count_outcome(gate, &rule->counts, outcome);
	if (outcome == CLAIM_BEGAN_SESSION && !rule->ticket) {
		usage_add(&rule->sessions, &firing.program, 1, now_ns());
		usage_add(&gate->sessions, &firing.program, 1, now_ns());
	}
	if (outcome != CLAIM_DROPPED)
		rule->live = !rule->ticket;
}

/* The stacks are those of the event, however late its trigger. */
static struct process_stacks *order_stacks(const struct rule *rule, const struct event *event)
{
	struct process_stacks *stacks = stacks_for(rule, event);

	if (stacks)
		process_stacks_order(stacks, STACKS_OF_PROCESS);
	return stacks;
}

static void delay(struct rule *rule, struct event event)
{
	event.stacks = order_stacks(rule, &event);
	rule->delayed = event_keep(&event);
	process_stacks_free(event.stacks);
	timer_set(&rule->delay, event.at_ns + rule->config->delay_ns);
}

static void count_missed(struct rule *rule, const struct event *event)
{
	COUNT(rule->gate, &rule->counts, events, event->missed);
	if (rule->delayed)
		COUNT(rule->gate, &rule->counts, suppressed, event->missed);
	else if (!suppresses(rule, event, event->missed))
		COUNT(rule->gate, &rule->counts, dropped, event->missed);
}

void gate_checked_event(struct rule *rule, const struct event *event)
{
	if (!rule->live)
		return;
	COUNT(rule->gate, &rule->counts, events, 1);
	if (!rule->config->delay_ns) {
		fire(rule, event);
	} else if (rule->delayed) {
		COUNT(rule->gate, &rule->counts, suppressed, 1);
	} else if (!suppresses(rule, event, 1)) {
		delay(rule, *event);
	}
	if (event->missed && rule->live)
		count_missed(rule, event);
}

bool gate_would_freeze(struct rule *rule, const struct event *event)
{
	return rule->live && !rule->gate->closed && !rule->config->delay_ns &&
	       !refusal_of(rule, event);
}

void gate_delay_ended(void *context)
{
	struct rule *rule = context;
	AUTO(kept_event) struct kept_event *delayed = g_steal_pointer(&rule->delayed);

	fire(rule, &delayed->event);
}

static void carry_on_from(struct rule *rule, struct rule *old)
{
	unsigned place;

	if (g_ptr_array_find(rule->gate->rules, old, &place))
		rule->gate->rules->pdata[place] = rule;
	inquiries_hand_over(rule->gate->inquiries, old, rule);
	old->live = false;
	rule->counts = old->counts;
	rule->sessions = old->sessions;
	rule->suppressed = old->suppressed;
	rule->delayed = g_steal_pointer(&old->delayed);
	old->sessions = (struct usage){ 0 };
	old->suppressed = (struct suppressed){ 0 };
	timer_close(&old->delay);
	if (rule->delayed && rule->delay.expired)
		timer_set(&rule->delay, rule->delayed->event.at_ns + rule->config->delay_ns);
	else if (rule->delayed)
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
	COUNT(rule->gate, &rule->counts, dropped, rule->delayed != NULL);
	timer_close(&rule->delay);
	inquiries_hand_over(rule->gate->inquiries, rule, NULL);
	g_ptr_array_remove(rule->gate->rules, rule);
}

/* The other threads work while the rings are copied. */
static void froze_early(void *context)
{
	const struct firing *firing = context;
	struct event event = *firing->event;

	event.stacks = event.tid > 0 ? order_stacks(firing->rule, &event) : NULL;
	inquiries_add(firing->rule->gate->inquiries, firing->rule, &event, INQUIRY_FROZE_EARLY,
		      gate_checked_event);
	process_stacks_free(event.stacks);
}

static bool freezes_early(struct rule *rule, const struct event *event)
{
	struct firing firing = { rule, .event = event };
	const struct claim claim = claim_for(&firing);

	return gate_would_freeze(rule, event) &&
	       !limit_is_reached(IN_VAIN_LIMIT, &rule->freezes_in_vain, now_ns()) &&
	       backlog_freeze_early(&rule->gate->backlog, &claim, froze_early);
}

void gate_end_early_freeze(struct gate *gate, int64_t at_ns, struct rule *mistaken)
{
	backlog_drop_provisional(&gate->backlog, EARLY_FREEZE(at_ns));
	if (mistaken) {
		const struct program program = program_of_rule(mistaken->config->name);

		usage_add(&mistaken->freezes_in_vain, &program, 1, now_ns());
	}
}

/* One that is over a limit needs no name, unless programs are told apart. */
static bool needs_no_inquiry(struct rule *rule, const struct event *event)
{
	return is_reported_crash(event) ||
	       (!charges_programs(rule->config) && refusal_of(rule, event));
}

void gate_event(struct rule *rule, const struct event *event)
{
	const enum subject_guess guess = rule->live ? subject_guess(rule, event) : SUBJECT_IS_NOT;
	const bool is_likely = guess >= SUBJECT_LIKELY;

	if (guess == SUBJECT_IS_NOT)
		return;
	if (guess == SUBJECT_IS && needs_no_inquiry(rule, event))
		gate_checked_event(rule, event);
	else if (!(is_likely && freezes_early(rule, event)) &&
		 !inquiries_add(rule->gate->inquiries, rule, event,
				is_likely ? INQUIRY_LIKELY : INQUIRY_UNLIKELY, gate_checked_event))
		gate_events_lost(rule, 1 + event->missed);
}

void gate_events_lost(struct rule *rule, uint64_t count)
{
	if (!rule->live)
		return;
	COUNT(rule->gate, &rule->counts, events, count);
	if (!general_refusal(rule, now_ns()))
		COUNT(rule->gate, &rule->counts, dropped, count);
	else
		COUNT(rule->gate, &rule->counts, suppressed, count);
}

static struct trigger take_trigger(void *context)
{
	struct trigger *given = context, taken = *given;

	given->rule = given->reason = NULL;
	return taken;
}

const char *gate_request(struct gate *gate, struct trigger *trigger, bool limited)
{
	const struct claim claim = { NEEDS_LATER_FREEZE,  .cpu = -1,
				     .pid = trigger->pid, .at_ns = trigger->event_ns,
				     .limited = limited,  .make_trigger = take_trigger,
				     .context = trigger };
	const char *refusal = limited ? overall_refusal(gate, now_ns()) : NULL;
	enum claim_outcome outcome;

	COUNT(gate, &gate->manual, events, 1);
	if (refusal) {
		COUNT(gate, &gate->manual, suppressed, 1);
		return refusal;
	}
	trigger->program = program_of_rule(MANUAL_RULE);
	outcome = gate->closed ? CLAIM_DROPPED : backlog_add(&gate->backlog, &claim);
	count_outcome(gate, &gate->manual, outcome);
	if (outcome == CLAIM_BEGAN_SESSION && limited)
		usage_add(&gate->sessions, &trigger->program, 1, now_ns());
	if (outcome == CLAIM_DROPPED)
		return gate->closed ?: "too many triggers are waiting for a session to be saved";
	return NULL;
}

void gate_spend(struct gate *gate, const struct program *program, uint64_t bytes, int64_t when)
{
	usage_add(&gate->bytes, program, bytes, when);
}

static void add_counts(struct sheet object, const struct event_counts *counts)
{
	sheet_set_count(object, "events", counts->events);
	sheet_set_count(object, "sessions", counts->sessions);
	sheet_set_count(object, "noted", counts->noted);
	sheet_set_count(object, "suppressed", counts->suppressed);
	sheet_set_count(object, "dropped", counts->dropped);
}

static char *remark_on(const struct rule *rule)
{
	const char *remarks[4] = { 0 }, **next = remarks;

	if (rule->problem)
		return g_strdup(rule->problem);
	if (rule->lacks_cpus)
		*next++ = "some CPUs are not watched, and the daemon's log says why";
	if (rule->overflows)
		*next++ =
			"calls have come too fast to be timed, and a slow one may have been missed";
	*next = rule->note;
	return *remarks ? g_strjoinv("; ", (char **)remarks) : NULL;
}

/* The least time from the start of an incident to its freeze. */
static int64_t threshold_of(const struct rule_config *config)
{
	return time_add(config->delay_ns,
			config->kind == RULE_FUNCTION	? config->function.slower_than_ns
			: config->kind == RULE_PRESSURE ? config->pressure.stall_ns
							: 0);
}

void gate_status(struct gate *gate, struct sheet status)
{
	struct sheet rules = sheet_set_array(status, "triggers");
	struct sheet limits = sheet_set_object(status, "limits");

	for (unsigned i = 0; i < gate->rules->len; i++) {
		const struct rule *rule = gate->rules->pdata[i];
		struct sheet row = sheet_append_object(rules);
		g_autofree char *remark = remark_on(rule);

		sheet_set_text(row, "name", rule->config->name);
		sheet_set_text(row, "kind", rule_kind_names[rule->config->kind]);
		sheet_set_bool(row, "once", rule->ticket);
		sheet_set_text(row, "state", rule->problem ? "unavailable" : "armed");
		sheet_set_text(row, "reason", remark);
		sheet_set_int(row, "threshold_ns", threshold_of(rule->config));
		sheet_set_count(row, "overflows", rule->overflows);
		add_counts(row, &rule->counts);
		suppressed_status(&rule->suppressed, row);
		if (rule->source && rule->source->status)
			rule->source->status(rule->source, remark, row);
	}
	add_counts(sheet_set_object(status, "manual"), &gate->manual);
	add_counts(sheet_set_object(status, "totals"), &gate->total);
	sheet_set_text(limits, "reached", overall_refusal(gate, now_ns()));
	sheet_set_count(limits, "bytes_in_last_day", usage_within(&gate->bytes, DAY_NS, now_ns()));
}
