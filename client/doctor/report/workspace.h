/* A private directory and a cgroup, which go away however doctor ends. */
#pragma once

#include "common/base/util.h"

struct workspace {
	char *directory;
	char *cgroup;	     /* from the hierarchy's root; NULL if there is none */
	char *why_no_cgroup; /* else NULL */
	int janitor;
	int lease; /* both are removed when no process has this open any more */
};

struct workspace *workspace_new(GError **error);
void workspace_free(struct workspace *workspace);
DEFINE_AUTO(workspace)

/* Move a process into the cgroup. */
bool workspace_admit(const struct workspace *workspace, int pid, GError **error);
