#include "daemon/trigger/subject.h"

#include <fnmatch.h>
#include <string.h>

#include "common/sysfs.h"
#include "daemon/sandbox.h"

/* The kernel keeps this much of a process's name. */
#define COMM_LENGTH 15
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
struct inquiry {
	struct gate *gate;
	struct rule_config *config; /* stands for the rule, which may be gone by the answer */
	struct event event;
	char *reason;
	bool matches;
};

static void take_answer(void *context)
{
	g_autofree struct inquiry *inquiry = context;
	const GPtrArray *rules = inquiry->gate->rules;

	for (unsigned i = 0; inquiry->matches && i < rules->len; i++)
		if (((struct rule *)rules->pdata[i])->config == inquiry->config)
			gate_checked_event(rules->pdata[i], &inquiry->event);
	inquiry->gate->inquiries--;
	rule_config_free(inquiry->config);
	g_free(inquiry->reason);
}

static void answer(void *context)
{
	struct inquiry *inquiry = context;
	AUTO(thread_facts)
	struct thread_facts *facts =
		tracker_describe(inquiry->gate->target.tracker, inquiry->event.tid);

	inquiry->matches = facts && facts_match(inquiry->config, facts);
	thread_run(inquiry->gate->thread, take_answer, NULL, inquiry);
}

static void ask_history(struct rule *rule, const struct event *event)
{
	struct inquiry inquiry = { rule->gate, .event = *event };

	if (!rule->gate->target.tracker || rule->gate->inquiries >= MAX_INQUIRIES)
		return;
	rule->gate->inquiries++;
	inquiry.config = rule_config_ref(rule->config);
	inquiry.event.detail = inquiry.reason = event->describe(event);
	inquiry.event.describe = describe_by_text;
	job_post(answer, g_memdup2(&inquiry, sizeof(inquiry)));
}

bool subject_matches(struct rule *rule, const struct event *event)
{
	const struct rule_config *config = rule->config;
	struct subject_verdict *verdict =
		&rule->subjects[(unsigned)event->tid % SUBJECT_CACHE_SIZE];
	AUTO(thread_facts) struct thread_facts *facts = NULL;
	bool matches;

	if (event->pid == rule->gate->own_pid)
		return false;
	if (verdict->tid == event->tid && ABS(event->at_ns - verdict->at_ns) <= VERDICT_LIFETIME_NS)
		return verdict->matches;
	matches = !sandbox_holds(event->pid);
	if (matches && (config->processes || config->units || config->cgroups)) {
		facts = thread_facts_read(event->tid) ?: thread_facts_read(event->pid);
		if (!facts) {
			ask_history(rule, event);
			return false;
		}
		matches = facts_match(config, facts);
	}
	*verdict = (struct subject_verdict){ event->tid, matches, event->at_ns };
	return matches;
}

char *describe_process(int pid)
{
	g_autofree char *name = sysfs_text("/proc/%d/comm", pid);

	return name ? g_strdup_printf("%s (pid %d)", name, pid) : g_strdup_printf("pid %d", pid);
}

char *describe_by_text(const struct event *event)
{
	return g_strdup(event->detail);
}
