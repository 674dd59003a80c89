/* Trying a path that a traced program chose, and that may lead to a dead mount. */
#pragma once

#include "common/base/util.h"

/* Returns false if @path is on a filesystem that does not answer within a few seconds. After the
 * first such, that goes for every path that leaves the root filesystem.
 */
bool path_answers(const char *path);
