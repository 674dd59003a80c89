/* A function rule's uprobes on one version of its file. They fire in every process that maps it. */
#pragma once

#include "daemon/trigger/gate.h"

/* On the setup thread. @image is the open file. Gives a remark for the user, or NULL. */
struct function_probes *function_probes_new(struct rule *rule, int image,
					    const struct worker_config *worker,
					    const char **ret_note, GError **error);
/* Put them on the CPUs that have come online too. */
bool function_probes_cover(struct function_probes *probes, GError **error);
void function_probes_free(struct function_probes *probes);
DEFINE_AUTO(function_probes)
