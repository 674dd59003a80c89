/* The source `samples`: the stack of whatever runs on each CPU, at intervals. */
#pragma once

#include "daemon/capture/capture_source.h"

struct capture_source *sampler_new(const struct capture_setup *setup);
