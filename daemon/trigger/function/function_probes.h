/* A function rule's uprobes on one version of its file. They fire in every process that maps it.
 * All of this is for the probe thread.
 */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/trigger/function/overhead.h"
#include "daemon/trigger/gate.h"

struct function_plan {
	struct rule *rule;
	int file; /* by descriptor, so that the probes go on the very file that was searched */
	const struct function_reply *reply;
	bool follows; /* probe the exits of the functions that it jumps to */
	/* On the freeze thread. */
	void (*count)(void *context, const struct hits *hits);
	void *context;
};

struct function_probes *function_probes_new(struct function_plan plan, GError **error);
/* Put them on the CPUs that have come online too. */
bool function_probes_cover(struct function_probes *probes, GError **error);
/* On return they are out of every process. */
void function_probes_free(struct function_probes *probes);
DEFINE_AUTO(function_probes)
