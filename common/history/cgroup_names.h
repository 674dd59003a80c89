/* What the path of a control group tells of those in it. */
#pragma once

#include "common/base/util.h"

/* The innermost systemd service or scope in the path @cgroup, or NULL. */
char *cgroup_unit(const char *cgroup);
/* The id or name of the container that @cgroup belongs to, or NULL. */
char *cgroup_container(const char *cgroup);
