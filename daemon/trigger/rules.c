#include "daemon/trigger/rules.h"

#include <errno.h>
#include <string.h>

#include "daemon/runtime/log.h"
#include "daemon/trigger/application.h"
#include "daemon/trigger/crash/crashes.h"
#include "daemon/trigger/roster.h"
#include "daemon/trigger/source.h"

#define MAX_ARMED_BY_CLIENTS 16

struct rules {
	struct gate *gate;
	struct source_context context;
	struct config *config;
	GPtrArray *configured, *armed;
};

static source_open_fn *const openers[N_RULE_KINDS] = {
	[RULE_SIGNAL] = signal_source_open,	[RULE_FUNCTION] = function_source_open,
	[RULE_PRESSURE] = pressure_source_open, [RULE_TRACEPOINT] = tracepoint_source_open,
	[RULE_JOURNAL] = journal_source_open,	[RULE_UNIT_FAILED] = journal_source_open,
	[RULE_TIMER] = timer_source_open,	[RULE_APPLICATION] = application_source_open,
};

struct succession {
	struct rule *rule, *old;
};

static void admit(void *context)
{
	const struct succession *succession = context;

	gate_admit(succession->rule, succession->old);
}

/* @old, if given, goes on hearing events until @rule can. */
static void open_source(struct rules *rules, struct rule *rule, struct rule *old)
{
	g_autofree char *earlier_problem = g_strdup(rule->problem);
	g_autoptr(GError) error = NULL;

	if (rule->config->delay_ns && !rule->delay.expired &&
	    timer_open(&rule->delay, gate_delay_ended, rule, &error))
		rule_watch(rule, &rule->delay.watch);
	if (rule->config->kind == RULE_FUNCTION || rule->config->kind == RULE_TRACEPOINT)
		stacks_prepare(NULL);
	if (!error)
		rule->source = openers[rule->config->kind](rule, &rules->context, &error);
	if (error)
		rule_report(rule, error->message, NULL);
	else if (earlier_problem && g_strcmp0(rule->problem, earlier_problem) == 0)
		rule_report(rule, NULL, NULL);
	thread_call(rules->gate->thread, admit, &(struct succession){ rule, old });
}

static void refresh(void *data, void *rules)
{
	struct rule *rule = data;
	g_autoptr(GError) error = NULL;

	if (!rule->source)
		open_source(rules, rule, NULL);
	else if (rule->source->refresh)
		rule->lacks_cpus = !rule->source->refresh(rule->source, &error);
	if (error)
		log_message(LOG_WARNING, "the rule '%s' cannot watch every CPU: %s",
			    rule->config->name, error->message);
}

static struct rule *rule_new(struct rules *rules, struct rule_config *config)
{
	struct rule *rule = g_new0(struct rule, 1);

	rule->gate = rules->gate;
	rule->config = rule_config_ref(config);
	rule->roster = roster_open(config, rules->gate->tracker);
	rule->problem = g_strdup("it is still being set up");
	return rule;
}

static void withdraw(void *rule)
{
	gate_withdraw(rule);
}

static void hide_source(void *rule)
{
	((struct rule *)rule)->source = NULL;
}

/* The rule stays in the status until its source has given its last event. */
static void rule_free(void *data)
{
	struct rule *rule = data;
	struct event_source *source = rule->source;

	thread_call(rule->gate->thread, hide_source, rule);
	if (source)
		source->free(source);
	thread_call(rule->gate->thread, withdraw, rule);
	kept_event_free(rule->delayed);
	roster_close(rule->roster);
	usage_clear(&rule->freezes_in_vain);
	usage_clear(&rule->sessions);
	suppressed_clear(&rule->suppressed);
	rule_config_free(rule->config);
	g_free(rule->reason);
	g_free(rule->problem);
	g_free(rule->note);
	g_free(rule);
}

static void publish(void *context)
{
	struct rules *rules = context;

	rules->gate->limits = rules->config->limits;
	g_ptr_array_set_size(rules->gate->rules, 0);
	g_ptr_array_extend(rules->gate->rules, rules->configured, NULL, NULL);
	g_ptr_array_extend(rules->gate->rules, rules->armed, NULL, NULL);
}

struct rules *rules_new(struct gate *gate, struct thread *setup, const char *application_socket)
{
	struct rules *rules = g_new0(struct rules, 1);
	g_autoptr(GError) error = NULL;

	rules->gate = gate;
	rules->configured = g_ptr_array_new_with_free_func(rule_free);
	rules->armed = g_ptr_array_new_with_free_func(rule_free);
	rules->context.setup = setup;
	gate->crashes = crashes_new(gate);
	rules->context.application = application_socket_open(application_socket, gate, &error);
	if (error)
		log_message(LOG_WARNING, "%s", error->message);
	return rules;
}

void rules_free(struct rules *rules)
{
	if (!rules)
		return;
	g_ptr_array_unref(rules->configured);
	g_ptr_array_unref(rules->armed);
	application_socket_free(rules->context.application);
	g_clear_pointer(&rules->gate->crashes, crashes_free);
	config_free(rules->config);
	g_free(rules);
}

static struct rule *take_by_name(GPtrArray *rules, const char *name)
{
	for (unsigned i = 0; i < rules->len; i++)
		if (strcmp(((struct rule *)rules->pdata[i])->config->name, name) == 0)
			return g_ptr_array_steal_index(rules, i);
	return NULL;
}

static void bring_up_to_date(struct rules *rules, unsigned index)
{
	struct rule_config *wanted = rules->config->rules->pdata[index];
	struct rule *old = rules->configured->pdata[index];

	if (strcmp(old->config->fingerprint, wanted->fingerprint) == 0) {
		refresh(old, rules);
		return;
	}
	rules->configured->pdata[index] = rule_new(rules, wanted);
	open_source(rules, rules->configured->pdata[index], old);
	rule_free(old);
}

static bool is_slow_to_open(const struct rule_config *config)
{
	return config->kind == RULE_FUNCTION;
}

void rules_configure(struct rules *rules, struct config *config)
{
	g_autoptr(GPtrArray) old = rules->configured;

	config_free(rules->config);
	rules->context.config = rules->config = config_ref(config);
	if (rules->context.application)
		application_socket_allow(rules->context.application, &config->access);
	rules->configured = g_ptr_array_new_with_free_func(rule_free);
	for (unsigned i = 0; i < config->rules->len; i++) {
		struct rule_config *wanted = config->rules->pdata[i];

		g_ptr_array_add(rules->configured,
				take_by_name(old, wanted->name) ?: rule_new(rules, wanted));
	}
	g_ptr_array_set_size(old, 0);
	thread_call(rules->gate->thread, publish, rules);
	for (unsigned i = 0; i < config->rules->len; i++)
		if (!is_slow_to_open(config->rules->pdata[i]))
			bring_up_to_date(rules, i);
	for (unsigned i = 0; i < config->rules->len; i++)
		if (is_slow_to_open(config->rules->pdata[i]))
			bring_up_to_date(rules, i);
}

void rules_cover_new_cpus(struct rules *rules)
{
	g_ptr_array_foreach(rules->configured, refresh, rules);
	g_ptr_array_foreach(rules->armed, refresh, rules);
}

bool rules_arm(struct rules *rules, const char *text, const char *reason, uint64_t ticket,
	       char **ret_note, GError **error)
{
	AUTO(rule_config) struct rule_config *config = rule_config_parse(text, error);
	struct rule *rule;

	if (!config) {
		(*error)->code = EINVAL;
		return false;
	}
	if (rules->armed->len == MAX_ARMED_BY_CLIENTS)
		return fail(error, "%d rules are already armed by clients", MAX_ARMED_BY_CLIENTS);
	rule = rule_new(rules, config);
	rule->ticket = ticket;
	rule->reason = *reason ? g_strdup(reason) : NULL;
	open_source(rules, rule, NULL);
	if (rule->problem) {
		set_error(error, 0, "the rule cannot fire: %s", rule->problem);
		rule_free(rule);
		return false;
	}
	*ret_note = g_strdup(rule->note);
	g_ptr_array_add(rules->armed, rule);
	thread_call(rules->gate->thread, publish, rules);
	return true;
}

void rules_disarm(struct rules *rules, uint64_t ticket)
{
	for (unsigned i = rules->armed->len; i-- > 0;)
		if (((struct rule *)rules->armed->pdata[i])->ticket == ticket)
			g_ptr_array_remove_index(rules->armed, i);
}
