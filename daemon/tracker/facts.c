#include "daemon/tracker/facts.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/runtime/proc.h"

void thread_facts_free(struct thread_facts *facts)
{
	if (!facts)
		return;
	g_free(facts->comm);
	g_free(facts->process_comm);
	g_free(facts->cgroup);
	g_free(facts->unit);
	g_free(facts->container);
	g_free(facts);
}

struct thread_facts *thread_facts_read(int tid)
{
	AUTO(thread_facts) struct thread_facts *facts = g_new0(struct thread_facts, 1);

	facts->pid = proc_status_number(tid, "Tgid");
	facts->comm = proc_read_comm(tid);
	if (facts->pid < 0 || !facts->comm)
		return NULL;
	facts->process_comm = proc_read_comm(facts->pid) ?: g_strdup(facts->comm);
	facts->cgroup = cgroup_read(tid);
	/* It has been reaped between the reads, and half the facts would pass for a mismatch. */
	if (!facts->cgroup && proc_status_number(tid, "Tgid") < 0)
		return NULL;
	facts->unit = cgroup_unit(facts->cgroup);
	facts->container = cgroup_container(facts->cgroup);
	return g_steal_pointer(&facts);
}

/* Lines are "ID:CONTROLLERS:PATH". Where the unified hierarchy is unused, systemd has its own. */
char *cgroup_read(int pid)
{
	g_autofree char *text = proc_read(pid, "cgroup");
	g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", 0);
	const char *best = NULL;

	for (char **line = lines; *line; line++) {
		const char *path = strstr(*line, ":/");
		bool preferred = g_str_has_prefix(*line, "0::") || strstr(*line, ":name=systemd:");

		if (path && (!best || !best[1] || (preferred && path[2])))
			best = path + 1;
	}
	return g_strdup(best);
}
