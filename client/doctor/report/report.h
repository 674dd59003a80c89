/* `doctor --report`: checks with known answers on this machine's hardware. */
#pragma once

#include "common/cli/command.h"

struct report_request {
	const char *file, *config; /* the second may be NULL */
	char **only;		   /* the names of some checks, or NULL for all and the figures */
};

/* Returns the exit status. */
int make_report(struct command *command, const struct report_request *request);
