/* What each transfer of control does to a thread's stack. */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* Apply the events of a slice, from the one after its EVENT_SLICE. Returns its EVENT_END. */
const struct flow_event *transfer_slice(struct traced_thread *thread,
					const struct flow_event *slice);
