/* What each transfer of control does to a thread's stack. */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* Apply the events of a slice, from the one after its EVENT_SLICE. Returns its EVENT_END. */
const struct event *transfer_slice(struct thread *thread, const struct event *slice);
