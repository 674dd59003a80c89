/* Who a thread is, in the terms that trigger rules and sessions use. */
#pragma once

#include "common/history/cgroup_names.h"

struct thread_facts {
	int pid;
	char *comm, *process_comm;	 /* the thread's name and its leader's */
	char *cgroup, *unit, *container; /* NULL if unknown */
};

void thread_facts_free(struct thread_facts *facts);
DEFINE_AUTO(thread_facts)

/* From /proc, on any thread. NULL if @tid is gone. */
struct thread_facts *thread_facts_read(int tid);

/* The path of @pid's control group, or NULL. */
char *cgroup_read(int pid);
