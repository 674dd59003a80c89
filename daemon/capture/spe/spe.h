/* The source `spe`: sampled loads, stores and branches, with their latencies and addresses. */
#pragma once

#include "daemon/capture/capture_source.h"

/* It reports why, if the machine has no such PMU. */
struct capture_source *spe_source_new(const struct capture_setup *setup);
