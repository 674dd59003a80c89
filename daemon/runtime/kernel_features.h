/* What the daemon uses of kernels after 5.14, and which of it this one lacks. For any thread. */
#pragma once

#include "common/base/json.h"

enum kernel_feature {
	FEATURE_BPF,
	FEATURE_LOST_COUNTS,
	FEATURE_THREAD_ITERATOR,
	FEATURE_TRACE_PAUSE,
	FEATURE_SPARSE_TIMESTAMPS,
	N_KERNEL_FEATURES
};

/* Try those that are cheap to try. Call it at the start, and when a driver may have come. The
 * features of trace are missed only where there is a trace unit.
 */
void kernel_features_examine(void);
/* A BPF program could not be loaded, for the errno @code. */
void kernel_features_note_bpf_failure(int code);
void kernel_feature_note(enum kernel_feature feature, bool is_lacking);

bool kernel_lacks(enum kernel_feature feature);
/* Add "kernel_lacks" to @status. */
void kernel_features_status(json_object *status);

/* By the kernel's version, since only an event on a free trace unit could ask the driver. */
bool has_pausable_trace(void);
