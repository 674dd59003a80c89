/* Warnings of rules whose incidents outlast the trace. */
#pragma once

#include "common/base/json.h"

/* Give each rule in @status a `reach_warning`, and @status a `reach_remedy`; null if all is well.
 */
void reach_add_warnings(json_object *status);
