/* The kernel's limit on trace ids, which it reports as a lack of memory. */
#pragma once

#include "daemon/capture/coresight/group.h"

/* After @group, one of @groups, has been tended: give up on its rings that got no id. */
void trace_ids_blame(const GPtrArray *groups, const struct group *group);
