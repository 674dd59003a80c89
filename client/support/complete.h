#pragma once

#include "common/cli/command.h"

/* Print the completions of the last of @typed, the words after the program's name, which end with
 * NULL. Returns the exit status.
 */
int complete(const struct verb *verbs, size_t n_verbs, char **typed);
