#pragma once

#include "common/base/json.h"

/* The daemon's @status in Prometheus's text format. */
char *metrics_format(json_object *status);
