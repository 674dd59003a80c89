#include "daemon/worker/verbs/verbs.h"

#include <errno.h>

int worker_failed(const struct command *command, const GError *error)
{
	if (g_error_matches(error, BACKTRAIL_ERROR, EINVAL))
		return command_misused(command, "%s", error->message);
	return command_failed(error);
}
