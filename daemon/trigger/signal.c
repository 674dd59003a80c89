/* Rules on signals.
 *
 * A signal that dumps core is seen as it is delivered, in the thread that takes it, where the
 * kernel also tells whether there is a handler. Any other fatal signal has become SIGKILL by then,
 * so those are seen as they are sent.
 */
#include <signal.h>
#include <string.h>

#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"
#include "daemon/trigger/tracefs.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define CORE_SIGNALS                                                                            \
	(SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT) | \
	 SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGXCPU) |  \
	 SIGNAL_BIT(SIGXFSZ) | SIGNAL_BIT(SIGSYS))
/* The worker that a user's client runs is ours too. The kernel keeps 15 bytes of its name. */
#define NOT_OUR_WORKER " && comm != \"backtrail-worke\""

enum moment { DELIVERED, SENT, N_MOMENTS };

struct signal_source {
	struct source source;
	struct rule *rule;
	struct tracepoint *tracepoints[N_MOMENTS];
	struct probes *probes;
	const struct sample *sample; /* that is being taken */
};

static char *describe(const struct event *event)
{
	const struct signal_source *source = event->detail;
	const struct sample *sample = source->sample;
	int number = (int)tracepoint_integer(source->tracepoints[sample->tag], sample, "sig");
	g_autofree char *process = describe_process(event->pid), *sender = NULL;
	g_autofree char *name = sigabbrev_np(number)
					? g_strconcat("SIG", sigabbrev_np(number), NULL)
					: g_strdup_printf("signal %d", number);

	if (sample->tag == DELIVERED)
		return g_strdup_printf("%s in %s", name, process);
	sender = describe_process(sample->pid);
	return g_strdup_printf("%s sent to %s while %s ran", name, process, sender);
}

static void take(void *context, const struct sample *sample)
{
	struct signal_source *source = context;
	struct event event = { sample->pid,   sample->tid, sample->cpu,
			       sample->at_ns, describe,	   source };

	if (sample->tag == SENT)
		event.pid = event.tid =
			(int)tracepoint_integer(source->tracepoints[SENT], sample, "pid");
	source->sample = sample;
	gate_event(source->rule, &event);
}

static bool watch_signals(struct signal_source *source, enum moment moment, uint64_t signals,
			  const char *condition, GError **error)
{
	g_autoptr(GString) filter = g_string_new("(sig == 0");

	if (!signals)
		return true;
	for (int number = 1; number <= 64; number++)
		if (signals & SIGNAL_BIT(number))
			g_string_append_printf(filter, " || sig == %d", number);
	g_string_append_printf(filter, ") && %s" NOT_OUR_WORKER, condition);
	source->tracepoints[moment] = tracepoint_find(
		moment == DELIVERED ? "signal:signal_deliver" : "signal:signal_generate", error);
	if (!source->tracepoints[moment])
		return false;
	tracepoint_add_to(source->tracepoints[moment], source->probes, filter->str, moment);
	return true;
}

static bool source_refresh(struct source *base, GError **error)
{
	return probes_cover(((struct signal_source *)base)->probes, error);
}

static void source_free(struct source *base)
{
	struct signal_source *source = (struct signal_source *)base;

	probes_free(source->probes);
	for (int moment = 0; moment < N_MOMENTS; moment++)
		tracepoint_free(source->tracepoints[moment]);
	g_free(source);
}

struct source *signal_source_open(struct rule *rule, UNUSED const struct source_context *context,
				  GError **error)
{
	struct signal_source *source = g_new0(struct signal_source, 1);
	const struct rule_config *config = rule->config;

	source->source = (struct source){ .free = source_free, .refresh = source_refresh };
	source->rule = rule;
	source->probes = probes_new(rule, (struct probe_reader){ take, NULL, source }, error);
	/* The handlers 0 and 1 are SIG_DFL and SIG_IGN. The result 0 is a signal that was queued.
	 */
	if (!source->probes ||
	    !watch_signals(source, DELIVERED, config->signals & CORE_SIGNALS,
			   config->handled ? "sa_handler != 1" : "sa_handler == 0", error) ||
	    !watch_signals(source, SENT, config->signals & ~CORE_SIGNALS, "result == 0", error) ||
	    !probes_cover(source->probes, error)) {
		source_free(&source->source);
		return NULL;
	}
	return &source->source;
}
