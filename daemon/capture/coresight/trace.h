/* The source `trace`: instruction trace on every CPU, in sink groups under one memory budget. */
#pragma once

#include "daemon/capture/capture_source.h"

struct capture_source *trace_source_new(const struct capture_setup *setup);
/* Why this machine cannot trace at all, or NULL. */
const char *trace_source_hardware_problem(const struct capture_source *source);
