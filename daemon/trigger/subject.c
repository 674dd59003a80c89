#include "daemon/trigger/subject.h"

#include <fnmatch.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "daemon/runtime/sandbox.h"

/* Long enough to spare a storm most reads of /proc, and too short to outlast an exec. */
#define VERDICT_LIFETIME_NS (200 * NS_PER_US)
#define MAX_INQUIRIES 1024

static bool pattern_matches(const char *pattern, const char *text)
{
	return text && (strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0);
}

static bool name_matches(const char *pattern, const char *comm)
{
	return pattern_matches(pattern, comm) ||
	       (comm && strlen(comm) == COMM_LENGTH && g_str_has_prefix(pattern, comm));
}

static bool process_matches(const char *pattern, const struct thread_facts *facts)
{
	return name_matches(pattern, facts->process_comm) || name_matches(pattern, facts->comm);
}

/* Any level counts, so that a slice takes in its services. */
static bool unit_matches(const char *pattern, const struct thread_facts *facts)
{
	g_auto(GStrv) levels = g_strsplit(facts->cgroup ?: "", "/", -1);

	for (char **level = levels; *level; level++)
		if (**level && pattern_matches(pattern, *level))
			return true;
	return pattern_matches(pattern, facts->unit);
}

static bool cgroup_matches(const char *pattern, const struct thread_facts *facts)
{
	return strcmp(pattern, "/") == 0 ||
	       (facts->cgroup &&
		fnmatch(pattern, facts->cgroup, FNM_LEADING_DIR | FNM_NOESCAPE) == 0);
}

static bool any_matches(char *const *patterns, const struct thread_facts *facts,
			bool (*matches)(const char *, const struct thread_facts *))
{
	for (char *const *pattern = patterns; pattern && *pattern; pattern++)
		if (matches(*pattern, facts))
			return true;
	return !patterns;
}

bool facts_match(const struct rule_config *config, const struct thread_facts *facts)
{
	return any_matches(config->processes, facts, process_matches) &&
	       any_matches(config->units, facts, unit_matches) &&
	       any_matches(config->cgroups, facts, cgroup_matches);
}

bool patterns_match(char *const *patterns, const char *text)
{
	for (char *const *pattern = patterns; pattern && *pattern; pattern++)
		if (pattern_matches(*pattern, text))
			return true;
	return !patterns;
}

/* A question to the history, which is the main thread's, about a thread that /proc no longer has.
 */
struct subject_inquiry {
	struct gate *gate;
	struct rule_config *config; /* stands for the rule, which may be gone by the answer */
	struct kept_event *kept;
	bool matches;
};

static void take_answer(void *context)
{
	g_autofree struct subject_inquiry *inquiry = context;
	const GPtrArray *rules = inquiry->gate->rules;

	for (unsigned i = 0; inquiry->matches && i < rules->len; i++)
		if (((struct rule *)rules->pdata[i])->config == inquiry->config)
			gate_checked_event(rules->pdata[i], &inquiry->kept->event);
	inquiry->gate->inquiries--;
	rule_config_free(inquiry->config);
	kept_event_free(inquiry->kept);
}

static int thread_or_process(const struct event *event)
{
	return event->tid > 0 ? event->tid : event->pid;
}

static void answer(void *context)
{
	struct subject_inquiry *inquiry = context;
	AUTO(thread_facts)
	struct thread_facts *facts =
		tracker_describe(inquiry->gate->tracker, thread_or_process(&inquiry->kept->event));

	inquiry->matches = facts && facts_match(inquiry->config, facts);
	thread_run(inquiry->gate->thread, take_answer, NULL, inquiry);
}

static void ask_history(struct rule *rule, const struct event *event)
{
	struct subject_inquiry inquiry = { .gate = rule->gate };

	if (!rule->gate->tracker || rule->gate->inquiries >= MAX_INQUIRIES)
		return;
	rule->gate->inquiries++;
	inquiry.config = rule_config_ref(rule->config);
	inquiry.kept = event_keep(event);
	job_post(answer, g_memdup2(&inquiry, sizeof(inquiry)));
}

enum match { MATCH_NO, MATCH_YES, MATCH_UNKNOWN };

static enum match match_narrowing(const struct rule_config *config, const struct event *event)
{
	AUTO(thread_facts) struct thread_facts *facts = NULL;
	const struct crash *crash = event->crash;

	if (!config->processes && !config->units && !config->cgroups)
		return MATCH_YES;
	if (crash && crash->program.key && !config->units && !config->cgroups) {
		const struct thread_facts names = { .comm = (char *)crash->comm,
						    .process_comm = (char *)crash->program.name };

		return facts_match(config, &names) ? MATCH_YES : MATCH_NO;
	}
	facts = thread_facts_read(thread_or_process(event)) ?: thread_facts_read(event->pid);
	if (!facts)
		return MATCH_UNKNOWN;
	return facts_match(config, facts) ? MATCH_YES : MATCH_NO;
}

static enum match match_subject(struct rule *rule, const struct event *event)
{
	const int tid = thread_or_process(event);
	struct subject_verdict *verdict = &rule->subjects[(unsigned)tid % SUBJECT_CACHE_SIZE];
	enum match match;

	if (event->pid == rule->gate->own_pid)
		return MATCH_NO;
	if (verdict->tid == tid && ABS(event->at_ns - verdict->at_ns) <= VERDICT_LIFETIME_NS)
		return verdict->matches ? MATCH_YES : MATCH_NO;
	match = sandbox_holds(event->pid) ? MATCH_NO : match_narrowing(rule->config, event);
	if (match != MATCH_UNKNOWN)
		*verdict = (struct subject_verdict){ tid, match == MATCH_YES, event->at_ns };
	return match;
}

bool subject_matches(struct rule *rule, const struct event *event)
{
	const enum match match = match_subject(rule, event);

	if (match == MATCH_UNKNOWN)
		ask_history(rule, event);
	return match == MATCH_YES;
}

bool subject_is_known_to_match(struct rule *rule, const struct event *event)
{
	return match_subject(rule, event) == MATCH_YES;
}

char *describe_process(int pid)
{
	g_autofree char *name = sysfs_text("/proc/%d/comm", pid);

	return name ? g_strdup_printf("%s (pid %d)", name, pid) : g_strdup_printf("pid %d", pid);
}
