#include "daemon/trigger/crash/crashes.h"

#include <signal.h>
#include <string.h>

#include "common/base/units.h"
#include "daemon/trigger/crash/reporter.h"
#include "daemon/trigger/crash/signals.h"
#include "daemon/trigger/inquiries.h"
#include "daemon/trigger/subject.h"

#define MAX_FAULTS 64
/* The end's report may come a little after the end. */
#define KEEPING_NS (FAULT_LIFETIME_NS + NS_PER_S)
/* The worker that a user's client runs is ours too. */
#define WORKER_COMM "backtrail-worke"

/* A fault or a death, as one thread took it. */
struct taken_signal {
	int pid, tid, cpu, signal;
	uint32_t flags;
	int64_t at_ns;
	bool is_announced;
	struct crash crash;
	struct process_stacks *stacks; /* if they were ordered at the fault */
	bool has_fired;
};

struct crashes {
	struct gate *gate;
	struct reporter *reporter;

	/* The freeze thread's. */
	GPtrArray *rules;
	GPtrArray *faults; /* of struct taken_signal, oldest first */
	struct timer expiry;
	struct usage freezes_in_vain;
};

struct reason_parts {
	const struct taken_signal *taken;
	const struct report *end; /* if it is an earlier fault; else NULL */
};

static char *describe(const struct event *event)
{
	const struct reason_parts *parts = event->detail;
	const struct taken_signal *taken = parts->taken;
	const struct report *end = parts->end;
	GString *text = g_string_new(NULL);

	g_string_printf(text, "SIG%s in %s (pid %d)", sigabbrev_np(taken->signal),
			taken->crash.program.name, taken->pid);
	if (!end)
		return g_string_free(text, false);
	g_string_append_printf(text, "; %s, and %s later ",
			       taken->flags & REPORT_IGNORED
				       ? "as a container's first process it survived that"
				       : "it had a handler",
			       format_duration(end->at_ns - taken->at_ns).text);
	if (end->kind == REPORT_EXIT)
		g_string_append_printf(text, "exited with status %d", end->number);
	else
		g_string_append_printf(text, "died of SIG%s", sigabbrev_np(end->number));
	return g_string_free(text, false);
}

static struct event event_of(const struct reason_parts *parts)
{
	const struct taken_signal *taken = parts->taken;

	return (struct event){ taken->pid,
			       taken->tid,
			       taken->cpu,
			       taken->at_ns,
			       describe,
			       parts,
			       .crash = &taken->crash,
			       .stacks = taken->stacks };
}

static struct taken_signal taken_signal_of(const struct report *report)
{
	struct taken_signal taken = {
		report->pid,
		report->tid,
		report->cpu,
		report->number,
		report->flags,
		report->at_ns,
		report->kind == REPORT_FAULT,
		.crash = { program_make(report->process_comm, report->uid, report->program_inode,
					report->cgroup),
			   .fault_ns = report->kind == REPORT_DEATH ? 0 : report->at_ns },
	};

	g_strlcpy(taken.crash.comm, report->comm, sizeof(taken.crash.comm));
	return taken;
}

static void taken_signal_free(void *data)
{
	struct taken_signal *taken = data;

	process_stacks_free(taken->stacks);
	g_free(taken);
}

static struct taken_signal *fault_at(const struct crashes *crashes, unsigned index)
{
	return crashes->faults->pdata[index];
}

static struct crash_identity identity_of(const struct taken_signal *fault)
{
	return (struct crash_identity){ fault->pid, fault->at_ns, fault->crash.program };
}

static void forget(struct crashes *crashes, unsigned index)
{
	backlog_drop_provisional(&crashes->gate->backlog, identity_of(fault_at(crashes, index)));
	g_ptr_array_remove_index(crashes->faults, index);
}

static void expire(void *context)
{
	struct crashes *crashes = context;
	int64_t next = TIME_MAX;

	for (unsigned i = crashes->faults->len; i-- > 0;)
		if (fault_at(crashes, i)->at_ns + KEEPING_NS <= now_ns())
			forget(crashes, i);
		else
			next = MIN(next, fault_at(crashes, i)->at_ns + KEEPING_NS);
	timer_set(&crashes->expiry, next);
}

static struct taken_signal *find_fault(const struct crashes *crashes, int pid, int64_t at_ns)
{
	for (unsigned i = 0; i < crashes->faults->len; i++)
		if (fault_at(crashes, i)->pid == pid && fault_at(crashes, i)->at_ns == at_ns)
			return fault_at(crashes, i);
	return NULL;
}

static bool lists(const struct rule *rule, int signal)
{
	return rule->config->signals & SIGNAL_BIT(signal);
}

/* With `handled: true`, the rule has fired for it already. */
static bool waits_for_outcome(const struct rule *rule, const struct taken_signal *fault)
{
	if (rule->config->handled == HANDLED_NEVER)
		return false;
	return rule->config->handled == HANDLED_IF_FATAL || !lists(rule, fault->signal) ||
	       fault->flags & REPORT_IGNORED;
}

/* A signal that a thread sends itself leaves the fault before it, which may be why. */
static void forget_superseded(struct crashes *crashes, const struct taken_signal *fault)
{
	for (unsigned i = crashes->faults->len; i-- > 0;)
		if (fault_at(crashes, i)->tid == fault->tid &&
		    (fault_at(crashes, i)->flags & REPORT_SENT || !(fault->flags & REPORT_SENT)))
			forget(crashes, i);
}

/* A snapshot that was just frozen may serve, and then no freeze is spent. */
static void freeze_provisionally(struct crashes *crashes, struct taken_signal *fault)
{
	const struct program *program = &fault->crash.program;

	if (fault->stacks || fault->has_fired ||
	    !limit_has_share(IN_VAIN_LIMIT, &crashes->freezes_in_vain, program, now_ns()))
		return;
	if (backlog_add_provisional(&crashes->gate->backlog, identity_of(fault), fault->cpu))
		usage_add(&crashes->freezes_in_vain, program, 1, fault->at_ns);
	fault->stacks = process_stacks_new((struct stack_order){
		fault->pid, fault->tid, fault->at_ns, .is_for_signal = true });
	process_stacks_order(fault->stacks, STACKS_OF_PROCESS);
}

static void freeze_after_all(struct rule *rule, const struct event *event)
{
	struct taken_signal *fault = find_fault(rule->gate->crashes, event->pid, event->at_ns);

	if (fault && gate_would_freeze(rule, event))
		freeze_provisionally(rule->gate->crashes, fault);
}

/* Whatever the fault, its handler may well call abort(). */
static void freeze_if_wanted(struct crashes *crashes, struct taken_signal *fault)
{
	const struct reason_parts parts = { fault, NULL };
	const struct event event = event_of(&parts);

	for (unsigned i = 0; i < crashes->rules->len && !fault->stacks; i++) {
		struct rule *rule = crashes->rules->pdata[i];
		const enum subject_guess guess = subject_guess(rule, &event);

		if (!(lists(rule, fault->signal) || lists(rule, SIGABRT)) ||
		    !waits_for_outcome(rule, fault) || !gate_would_freeze(rule, &event))
			continue;
		if (guess >= SUBJECT_LIKELY)
			freeze_provisionally(crashes, fault);
		else if (guess == SUBJECT_UNLIKELY)
			inquiries_add(crashes->gate->inquiries, rule, &event, INQUIRY_UNLIKELY,
				      freeze_after_all);
	}
}

/* The oldest of those that were not announced, which come again if they matter; else of the user
 * @uid's, who needs the room; else of all.
 */
static unsigned least_needed(const struct crashes *crashes, uint32_t uid)
{
	for (unsigned i = 0; i < crashes->faults->len; i++)
		if (!fault_at(crashes, i)->is_announced)
			return i;
	for (unsigned i = 0; i < crashes->faults->len; i++)
		if (fault_at(crashes, i)->crash.program.uid == uid)
			return i;
	return 0;
}

static void take_fault(struct crashes *crashes, const struct report *report)
{
	struct taken_signal fault;

	if (find_fault(crashes, report->pid, report->at_ns))
		return;
	fault = taken_signal_of(report);
	if (fault.is_announced) {
		freeze_if_wanted(crashes, &fault);
		forget_superseded(crashes, &fault);
	}
	if (crashes->faults->len == MAX_FAULTS)
		forget(crashes, least_needed(crashes, report->uid));
	g_ptr_array_add(crashes->faults, g_memdup2(&fault, sizeof(fault)));
	expire(crashes);
}

static void fire(struct rule *rule, const struct taken_signal *taken, const struct report *end)
{
	const struct reason_parts parts = { taken, end };
	const struct event event = event_of(&parts);

	gate_event(rule, &event);
}

/* Another fault than the known cause may be why the process ends: it gave up later by abort(), or a
 * handler hung until a watchdog came. That is not certain, so each gets a session. A fault that was
 * too common to be announced does not, nor one whose thread has gone on to crash by itself.
 */
static const struct taken_signal *find_suspect(const struct crashes *crashes,
					       const struct report *end,
					       const struct taken_signal *cause)
{
	const struct taken_signal *suspect = find_fault(crashes, end->pid, end->suspect_ns);

	if (!suspect || !suspect->is_announced || end->at_ns - suspect->at_ns > FAULT_LIFETIME_NS)
		return NULL;
	if (cause)
		return cause->flags & REPORT_SENT ? suspect : NULL;
	return end->flags & REPORT_SENT || end->tid != suspect->tid ? suspect : NULL;
}

static void take_end(struct crashes *crashes, const struct report *end)
{
	struct taken_signal *cause = find_fault(crashes, end->pid, end->cause_ns);
	const struct taken_signal *suspect = find_suspect(crashes, end, cause);
	struct taken_signal death = { 0 };

	/* The thread and the one that it passed its signal to may both die of it. */
	if (cause && cause->has_fired)
		return;
	if (cause)
		cause->has_fired = true;
	if (end->kind == REPORT_DEATH)
		death = taken_signal_of(end);
	for (unsigned i = 0; i < crashes->rules->len; i++) {
		struct rule *rule = crashes->rules->pdata[i];
		const bool lists_death = death.signal && lists(rule, death.signal);

		if (suspect && lists(rule, suspect->signal) && waits_for_outcome(rule, suspect))
			fire(rule, suspect, end);
		if (cause && (lists(rule, cause->signal) || lists_death) &&
		    waits_for_outcome(rule, cause))
			fire(rule, cause, end);
		else if (lists_death)
			fire(rule, &death, NULL);
	}
	if (cause)
		usage_refund(&crashes->freezes_in_vain, cause->at_ns);
}

static void take_report(void *context, const struct report *report)
{
	if (strcmp(report->process_comm, WORKER_COMM) == 0)
		return;
	if (report->kind == REPORT_FAULT || report->kind == REPORT_PAST_FAULT)
		take_fault(context, report);
	else
		take_end(context, report);
}

static void take_loss(void *context, uint64_t count)
{
	const struct crashes *crashes = context;

	for (unsigned i = 0; i < crashes->rules->len; i++)
		gate_events_lost(crashes->rules->pdata[i], count);
}

struct crashes *crashes_new(struct gate *gate)
{
	struct crashes *crashes = g_new0(struct crashes, 1);

	crashes->gate = gate;
	crashes->rules = g_ptr_array_new();
	crashes->faults = g_ptr_array_new_with_free_func(taken_signal_free);
	return crashes;
}

static void start_expiry(void *context)
{
	struct crashes *crashes = context;

	watch_start(&crashes->expiry.watch, crashes->gate->thread);
}

bool crashes_start(struct crashes *crashes, GError **error)
{
	if (!crashes->expiry.expired) {
		if (!timer_open(&crashes->expiry, expire, crashes, error))
			return false;
		thread_call(crashes->gate->thread, start_expiry, crashes);
	}
	if (!crashes->reporter)
		crashes->reporter = reporter_open(
			crashes->gate->thread,
			(struct report_reader){ take_report, take_loss, crashes }, error);
	return crashes->reporter;
}

static void forget_all(void *context)
{
	struct crashes *crashes = context;

	timer_close(&crashes->expiry);
	while (crashes->faults->len)
		forget(crashes, 0);
}

void crashes_free(struct crashes *crashes)
{
	if (!crashes)
		return;
	reporter_free(crashes->reporter);
	thread_call(crashes->gate->thread, forget_all, crashes);
	g_ptr_array_unref(crashes->faults);
	g_ptr_array_unref(crashes->rules);
	usage_clear(&crashes->freezes_in_vain);
	g_free(crashes);
}

struct subscription {
	struct crashes *crashes;
	struct rule *rule;
};

static void add_rule(void *context)
{
	const struct subscription *subscription = context;

	g_ptr_array_add(subscription->crashes->rules, subscription->rule);
}

static void remove_rule(void *context)
{
	const struct subscription *subscription = context;

	g_ptr_array_remove(subscription->crashes->rules, subscription->rule);
}

void crashes_subscribe(struct crashes *crashes, struct rule *rule)
{
	reporter_add_fault_signals(crashes->reporter, rule->config->signals & CORE_SIGNALS);
	thread_call(crashes->gate->thread, add_rule, &(struct subscription){ crashes, rule });
}

void crashes_unsubscribe(struct crashes *crashes, struct rule *rule)
{
	thread_call(crashes->gate->thread, remove_rule, &(struct subscription){ crashes, rule });
}
