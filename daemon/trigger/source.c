#include "daemon/trigger/source.h"

#include "daemon/runtime/log.h"

struct rule_remarks {
	struct rule *rule;
	char *problem, *note;
};

static void swap_report(void *context)
{
	struct rule_remarks *report = context,
			    old = { report->rule, report->rule->problem, report->rule->note };

	report->rule->problem = report->problem;
	report->rule->note = report->note;
	*report = old;
}

void rule_report(struct rule *rule, const char *problem, const char *note)
{
	struct rule_remarks report = { rule, g_strdup(problem), g_strdup(note) };

	thread_call(rule->gate->thread, swap_report, &report);
	if (problem && !rule->ticket && g_strcmp0(problem, report.problem) != 0)
		log_message(LOG_WARNING, "the rule '%s' cannot fire: %s", rule->config->name,
			    problem);
	g_free(report.problem);
	g_free(report.note);
}

struct watch_request {
	struct watch *watch;
	struct thread *thread;
};

static void start_watch(void *context)
{
	struct watch_request *request = context;

	watch_start(request->watch, request->thread);
}

void rule_watch(struct rule *rule, struct watch *watch)
{
	thread_call(rule->gate->thread, start_watch,
		    &(struct watch_request){ watch, rule->gate->thread });
}

static void stop_watch(void *watch)
{
	watch_stop(watch);
}

void rule_unwatch(struct rule *rule, struct watch *watch)
{
	thread_call(rule->gate->thread, stop_watch, watch);
}
