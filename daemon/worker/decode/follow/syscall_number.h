/* Which system call an SVC makes, where the instructions that led to it show that. */
#pragma once

#include "daemon/worker/decode/follow/path.h"

/* For a @path whose last step ends with the SVC. Returns -1 if the number is not a constant. */
int path_syscall_number(const struct path *path);
