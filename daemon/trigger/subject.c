#include "daemon/trigger/subject.h"

#include <fnmatch.h>
#include <string.h>

#include "common/sysfs.h"
#include "daemon/sandbox.h"

/* The kernel keeps this much of a process's name. */
#define COMM_LENGTH 15
/* Long enough to spare a storm most reads of /proc, and too short to outlast an exec. */
#define VERDICT_LIFETIME_NS (200 * NS_PER_US)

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
	return facts->cgroup &&
	       (strcmp(pattern, "/") == 0 ||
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

static bool look_at(const struct rule_config *config, const struct event *event)
{
	AUTO(thread_facts) struct thread_facts *facts = NULL;

	if (sandbox_holds(event->pid))
		return false;
	if (!config->processes && !config->units && !config->cgroups)
		return true;
	facts = thread_facts_read(event->tid) ?: thread_facts_read(event->pid);
	return facts && facts_match(config, facts);
}

bool subject_matches(struct rule *rule, const struct event *event)
{
	struct subject_verdict *verdict =
		&rule->subjects[(unsigned)event->tid % SUBJECT_CACHE_SIZE];

	if (event->pid == rule->gate->own_pid)
		return false;
	if (verdict->tid != event->tid || ABS(event->at_ns - verdict->at_ns) > VERDICT_LIFETIME_NS)
		*verdict = (struct subject_verdict){ event->tid, look_at(rule->config, event),
						     event->at_ns };
	return verdict->matches;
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
