/* x86-64 has no chain of frame records, so a return address on the stack may be a leftover in a
 * buffer that a later function has yet to fill.
 */
#pragma once

#include "daemon/trigger/function/thread_stack.h"

/* Is there a sign that @slot lies within a frame's variables? @stack has been located. */
bool covering_frame_exists(const struct thread_stack *stack, uint64_t slot);
