/* The whole stack of a thread of the trigger's process, as it was taken at the trigger. */
#pragma once

#include "common/session/session.h"

struct recorded_frame {
	uint32_t function_id;
	uint64_t address;
	const char *file; /* or NULL */
	int line;
	bool inlined; /* into the next frame */
};

/* The columns of `thread_stacks`. Its texts last as long as the session, and may be NULL. */
struct recorded_stack {
	int64_t at_ns, since_ns;
	const char *state, *cut, *missing, *syscall, *fault;
	uint64_t mutex_address, fault_address;
	bool has_fault_address;
	int owner_tid, signal; /* -1 and 0 if none */
	int64_t call_id;       /* the innermost traced call then, if it joins the trace; else 0 */
	GArray *frames;	       /* innermost first; empty if it is missing */
};

/* NULL if none was asked for. @thread may be NULL. */
struct recorded_stack *recorded_stack_read(struct session *session,
					   const struct session_thread *thread);
void recorded_stack_free(struct recorded_stack *stack);
DEFINE_AUTO(recorded_stack)

static inline const struct recorded_frame *recorded_frame_at(const struct recorded_stack *stack,
							     unsigned depth)
{
	return &g_array_index(stack->frames, struct recorded_frame, depth);
}

/* @stack may be NULL in these two. */
bool recorded_stack_is_asleep(const struct recorded_stack *stack);
bool recorded_stack_holds(const struct recorded_stack *stack, const GArray *functions);

/* Is it where @thread was at the trigger, and not somewhere that it got to later? */
bool recorded_stack_is_of_trigger(struct session *session, const struct session_thread *thread,
				  const struct recorded_stack *stack);
