/* The verbs. Each parses its own arguments and returns the exit status. */
#pragma once

#include "common/command.h"

/* Become the worker, which runs the verb. Returns only on failure. */
int verb_in_worker(struct command *command);
