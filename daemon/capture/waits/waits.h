/* The source `waits`: where threads slept, for how long, and who woke them. */
#pragma once

#include "daemon/capture/capture_source.h"

struct capture_source *waits_source_new(const struct capture_setup *setup);
