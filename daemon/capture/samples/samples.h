/* The samples of a snapshot, as ID.raw gets them. */
#pragma once

#include "daemon/capture/samples/sample_logs.h"

/* Add what @logs, which may be NULL, hold up to @until_ns to @snapshot. */
void samples_collect(struct snapshot *snapshot, struct sample_logs *logs, unsigned frequency,
		     enum kernel_need kernel, int64_t until_ns);
