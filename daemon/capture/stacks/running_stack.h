/* Catches a thread that runs, by one perf sample. That costs it an interrupt and the copy. */
#pragma once

#include "common/perf/perf_event.h"
#include "daemon/capture/stacks/stack_copy.h"

/* The sample comes once thread @tid has run for a moment; @event is then readable. */
bool running_stack_request(struct perf_event *event, int tid);
/* NULL until it has come. @earlier is a look at the same thread. */
struct stack_copy *running_stack_take(const struct perf_event *event,
				      const struct thread_look *earlier);
