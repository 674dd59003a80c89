#include "daemon/trigger/subject.h"

#include <fnmatch.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "daemon/runtime/sandbox.h"
#include "daemon/trigger/roster.h"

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

bool rule_is_narrowed(const struct rule_config *config)
{
	return config->processes || config->units || config->cgroups;
}

enum subject_guess subject_guess(const struct rule *rule, const struct event *event)
{
	const struct rule_config *config = rule->config;
	const struct crash *crash = event->crash;

	if (event->pid == rule->gate->own_pid || sandbox_holds(event->pid))
		return SUBJECT_IS_NOT;
	if (!rule_is_narrowed(config))
		return SUBJECT_IS;
	if (crash && crash->program.key) {
		const struct thread_facts names = { .comm = (char *)crash->comm,
						    .process_comm = (char *)crash->program.name };

		if (!any_matches(config->processes, &names, process_matches))
			return SUBJECT_IS_NOT;
		if (!config->units && !config->cgroups)
			return SUBJECT_IS;
	}
	return roster_has(rule->roster, event->pid) || roster_has(rule->roster, event->tid)
		       ? SUBJECT_LIKELY
		       : SUBJECT_UNLIKELY;
}

char *describe_process(int pid, const char *name)
{
	g_autofree char *current = name ? NULL : sysfs_text("/proc/%d/comm", pid);

	name = name ?: current;
	return name ? g_strdup_printf("%s (pid %d)", name, pid) : g_strdup_printf("pid %d", pid);
}
