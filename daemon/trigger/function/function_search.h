/* Asks the worker where a rule's probes go in one file, and puts its findings into words. */
#pragma once

#include "common/cli/function_reply.h"
#include "daemon/config/config.h"

/* On the setup thread. @image is the open file. Fails unless the rule can fire. */
bool function_search(const struct rule_config *config, int image,
		     const struct worker_config *worker, struct function_reply *ret_reply,
		     GError **error);

/* Add to @remarks, which owns them, what the rule's user should know of the calls that it misses.
 */
void function_search_remark(const struct rule_config *config, const struct function_reply *reply,
			    GPtrArray *remarks);
