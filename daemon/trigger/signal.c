/* Rules on signals.
 *
 * A signal that dumps core is seen as it is delivered, in the thread that takes it. crash/ reports
 * those that end a process; where the kernel has no BPF, a tracepoint sees the ones without a
 * handler. Any other fatal signal has become SIGKILL by then, so those are seen as they are sent.
 */
#include <signal.h>
#include <string.h>

#include "daemon/capture/stacks/signal_stacks.h"
#include "daemon/runtime/sandbox.h"
#include "daemon/runtime/tracefs.h"
#include "daemon/trigger/crash/crashes.h"
#include "daemon/trigger/crash/signals.h"
#include "daemon/trigger/probes.h"
#include "daemon/trigger/rule_pause.h"
#include "daemon/trigger/source.h"

/* The worker that a user's client runs is ours too. */
#define NOT_OUR_WORKER " && comm != \"" WORKER_COMM "\""
#define DELIVERY "signal:signal_deliver"

enum signal_moment { DELIVERED, SENT, N_MOMENTS };

struct signal_source {
	struct event_source source;
	struct rule *rule;
	bool has_bpf;
	struct tracepoint *tracepoints[N_MOMENTS];
	struct probes *probes; /* or NULL */
	struct rule_pause *pause_if_fatal, *pause_if_handled;
	const struct probe_record *sample; /* that is being taken */
};

static char *describe(const struct event *event)
{
	const struct signal_source *source = event->detail;
	const struct probe_record *sample = source->sample;
	int number = (int)tracepoint_integer(source->tracepoints[sample->tag], sample, "sig");
	g_autofree char *name = sigabbrev_np(number)
					? g_strconcat("SIG", sigabbrev_np(number), NULL)
					: g_strdup_printf("signal %d", number);

	if (sample->tag == DELIVERED)
		return g_strconcat(name, " in " PROCESS_MARK, NULL);
	return g_strconcat(name, " sent to " PROCESS_MARK " while " PROCESS_MARK " ran", NULL);
}

static void take(void *context, const struct probe_record *sample)
{
	struct signal_source *source = context;
	struct event event = { sample->pid,   sample->tid, sample->cpu,
			       sample->at_ns, describe,	   .detail = source };
	const struct crash unreported = { 0 };

	if (sample->tag == DELIVERED &&
	    tracepoint_integer(source->tracepoints[DELIVERED], sample, "sa_handler") == 0)
		event.crash = &unreported;
	if (sample->tag == SENT)
		event.pid = event.tid =
			(int)tracepoint_integer(source->tracepoints[SENT], sample, "pid");
	event.marked[event.n_marks++] = event.pid;
	if (sample->tag == SENT)
		event.marked[event.n_marks++] = sample->pid;
	source->sample = sample;
	gate_event(source->rule, &event);
}

static char *signal_filter(uint64_t signals, const char *condition)
{
	GString *filter = g_string_new("(sig == 0");

	for (int number = 1; number <= 64; number++)
		if (signals & SIGNAL_BIT(number))
			g_string_append_printf(filter, " || sig == %d", number);
	g_string_append_printf(filter, ") && %s" NOT_OUR_WORKER, condition);
	return g_string_free(filter, false);
}

static bool watch_signals(struct signal_source *source, enum signal_moment moment, uint64_t signals,
			  const char *condition, GError **error)
{
	g_autofree char *filter = NULL;

	if (!signals || !condition)
		return true;
	filter = signal_filter(signals, condition);
	source->tracepoints[moment] =
		tracepoint_find(moment == DELIVERED ? DELIVERY : "signal:signal_generate", error);
	if (!source->tracepoints[moment])
		return false;
	source->probes = source->probes
				 ?: probes_new(source->rule,
					       (struct probe_reader){ take, NULL, source }, error);
	if (!source->probes)
		return false;
	tracepoint_add_to(source->tracepoints[moment], source->probes, filter, moment);
	return true;
}

static bool source_refresh(struct event_source *base, GError **error)
{
	struct signal_source *source = (struct signal_source *)base;

	return (!source->probes || probes_cover(source->probes, error)) &&
	       (source->has_bpf || signal_stacks_open(error));
}

/* Those that fire the rule though they may be no crash. */
static uint64_t watched_signals(const struct rule_config *config)
{
	return config->signals & (config->handled == HANDLED_ALWAYS ? UINT64_MAX : ~CORE_SIGNALS);
}

static void source_free(struct event_source *base)
{
	struct signal_source *source = (struct signal_source *)base;

	crashes_unsubscribe(source->rule->gate->crashes, source->rule);
	stacks_watch_signals(watched_signals(source->rule->config), false);
	rule_pause_free(source->pause_if_fatal);
	rule_pause_free(source->pause_if_handled);
	probes_free(source->probes);
	for (int moment = 0; moment < N_MOMENTS; moment++)
		tracepoint_free(source->tracepoints[moment]);
	g_free(source);
}

static bool follow_crashes(struct rule *rule)
{
	g_autoptr(GError) error = NULL;
	g_autofree char *note = NULL;

	if (crashes_start(rule->gate->crashes, &error)) {
		crashes_subscribe(rule->gate->crashes, rule);
		return true;
	}
	note = g_strconcat("a fault that a program handles before it ends is not seen: ",
			   error->message, NULL);
	if (rule->config->handled == HANDLED_IF_FATAL)
		rule_report(rule, NULL, note);
	return false;
}

/* Which deliveries the tracepoint must see, or NULL. The handlers 0 and 1 are SIG_DFL and SIG_IGN.
 */
static const char *delivery_condition(bool wants_handled, bool follows_crashes)
{
	if (follows_crashes)
		return wants_handled ? "sa_handler > 1" : NULL;
	return wants_handled ? "sa_handler != 1" : "sa_handler == 0";
}

/* Apart, so that a runtime which handles faults all the time does not turn off the pause at a
 * crash. A signal that is seen as it is sent has none: that is the sender's CPU.
 */
static void pause_at_delivery(struct signal_source *source, bool follows_crashes)
{
	const struct rule_config *config = source->rule->config;
	const uint64_t signals = config->signals & CORE_SIGNALS;
	g_autofree char *fatal = signal_filter(signals, "sa_handler == 0");
	g_autofree char *handled = signal_filter(signals, "sa_handler > 1");

	if (!signals)
		return;
	source->pause_if_fatal = rule_pause_new(source->rule, DELIVERY, fatal);
	if (config->handled == HANDLED_ALWAYS ||
	    (config->handled == HANDLED_IF_FATAL && follows_crashes))
		source->pause_if_handled = rule_pause_new(source->rule, DELIVERY, handled);
}

struct event_source *signal_source_open(struct rule *rule,
					UNUSED const struct source_context *context, GError **error)
{
	struct signal_source *source = g_new0(struct signal_source, 1);
	const struct rule_config *config = rule->config;
	const bool follows_crashes = config->signals & CORE_SIGNALS && follow_crashes(rule);

	source->source = (struct event_source){ .free = source_free, .refresh = source_refresh };
	source->rule = rule;
	source->has_bpf = config->signals & CORE_SIGNALS ? follows_crashes
							 : crashes_start(rule->gate->crashes, NULL);
	stacks_watch_signals(watched_signals(config), true);
	/* The result 0 is a signal that was queued. */
	if (!watch_signals(source, DELIVERED, config->signals & CORE_SIGNALS,
			   delivery_condition(config->handled == HANDLED_ALWAYS, follows_crashes),
			   error) ||
	    !watch_signals(source, SENT, config->signals & ~CORE_SIGNALS, "result == 0", error) ||
	    !source_refresh(&source->source, error)) {
		source_free(&source->source);
		return NULL;
	}
	pause_at_delivery(source, follows_crashes);
	return &source->source;
}
