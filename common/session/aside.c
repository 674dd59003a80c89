#include "common/session/aside.h"

#include <string.h>

#include "common/session/thread_rank.h"
#include "common/session/traced_stack.h"

/* These keep the search near the call, and are far more than the dynamic linker needs. */
#define BINDING_LEVELS 16
#define BINDING_CALLS 20000
/* Between sendto() and the program lie at most a wrapper or two. */
#define TRIGGER_FRAMES 6
/* With the binding of each, and some faults. */
#define TRIGGER_CALLS 32

int64_t call_binding_of(struct session *session, int64_t id)
{
	struct call call;
	int64_t outer = id;

	for (int level = 0; level < BINDING_LEVELS && id - outer < BINDING_CALLS &&
			    call_get(session, outer, &call) && !(call.flags & CALL_SIGNAL);
	     level++, outer = call_parent(outer, &call))
		if (call.flags & CALL_BINDING)
			return outer;
	return id;
}

/* The C library's names have prefixes, and the compiler's have suffixes. */
static bool is_named(struct session *session, uint32_t function_id, const char *name)
{
	return strstr(session_function(session, function_id)->name, name);
}

static bool is_trigger_function(struct session *session, uint32_t function_id)
{
	static const char ours[] = "backtrail_trigger";
	const char *name = session_function(session, function_id)->name;

	return g_str_has_prefix(name, ours) && strchr(".(", name[strlen(ours)]);
}

/* Only that call has a thread take its own stack in sendto(), with no signal. */
static bool is_in_trigger_call(struct session *session, const struct session_thread *thread,
			       const struct recorded_stack *stack)
{
	return stack && thread == triggering_thread(session) && !session->trigger.function &&
	       g_strcmp0(stack->syscall, "sendto") == 0 && g_strcmp0(stack->state, "running") == 0;
}

unsigned trigger_call_frames(struct session *session, const struct session_thread *thread,
			     const struct recorded_stack *stack)
{
	unsigned count = 0;

	if (!is_in_trigger_call(session, thread, stack))
		return 0;
	for (unsigned depth = 0; depth < TRIGGER_FRAMES && depth + 1 < stack->frames->len;
	     depth++) {
		const uint32_t function_id = recorded_frame_at(stack, depth)->function_id;

		if (is_trigger_function(session, function_id))
			return depth + 1;
		if (depth == count && is_named(session, function_id, "sendto"))
			count++;
	}
	return count;
}

/* The call that @parent made before call @id, or 0. */
static int64_t call_before(struct session *session, int64_t parent, int64_t id,
			   struct call *ret_call)
{
	for (id--; id > parent && call_get(session, id, ret_call); id = call_parent(id, ret_call))
		if (call_parent(id, ret_call) == parent)
			return id;
	return 0;
}

/* Inlined, it is a row of its caller's calls: errno's place, the clock, and on to @sendto. */
static int64_t first_inlined_call(struct session *session, int64_t parent, int64_t sendto)
{
	int64_t id = sendto, first = 0;
	struct call call;

	for (int n = 0; n < TRIGGER_CALLS && (id = call_before(session, parent, id, &call)); n++) {
		if (!first) {
			first = is_named(session, call.function_id, "clock_gettime") ? id : 0;
		} else if (call.flags & CALL_BINDING ||
			   is_named(session, call.function_id, "__errno_location")) {
			first = id;
		} else if (!(call.flags & CALL_EXCEPTION)) {
			break;
		}
	}
	return first;
}

void trigger_call_start(struct session *session, const struct session_thread *thread,
			struct moment *moment)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack =
		thread == triggering_thread(session) ? recorded_stack_read(session, thread) : NULL;
	int64_t id, parent;
	struct call call;

	if (!is_in_trigger_call(session, thread, stack))
		return;
	id = call_folded_into(session, stack->call_id);
	if (!call_get(session, id, &call))
		return;
	id = call_parent(id, &call);
	if (!call_get(session, id, &call))
		return;
	parent = call_parent(id, &call);
	if (!call_get(session, parent, &call))
		return;
	id = is_trigger_function(session, call.function_id)
		     ? parent
		     : first_inlined_call(session, parent, id);
	if (call_get(session, id, &call) && call_was_entered(&call))
		*moment = (struct moment){ call.start_ns, call.start_instruction, id,
					   call_parent(id, &call) };
}
