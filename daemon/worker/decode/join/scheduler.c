#include "daemon/worker/decode/join/scheduler.h"

#include <string.h>

/* Far more than the driver takes to start. */
#define MAX_PRELUDE_EVENTS 4096

static bool is_named(const struct function *function, const char *name)
{
	return function->symbol && strcmp(function->symbol, name) == 0;
}

bool function_is_scheduler(const struct function *function)
{
	return is_named(function, "__schedule");
}

static bool is_before_arrival(const struct flow_event *event)
{
	return event->kind <= EVENT_INDIRECT_JUMP && event->flags & PLACE_KERNEL &&
	       !g_str_has_prefix(event->function->symbol ?: "", "finish_task_switch");
}

const struct flow_event *scheduler_find_early_end(const struct flow_event *slice)
{
	const struct flow_event *event = slice + 1;

	while (event < slice + MAX_PRELUDE_EVENTS && is_before_arrival(event))
		event++;
	return event->kind == EVENT_END ? event : NULL;
}

const struct flow_event *scheduler_skip_prelude(const struct flow_event *slice)
{
	const struct function *last = NULL;
	bool returned = false;

	for (const struct flow_event *event = slice + 1; event < slice + MAX_PRELUDE_EVENTS;
	     event++) {
		if (event->kind == EVENT_END)
			return returned && !function_is_scheduler(last) ? event : NULL;
		if (!is_before_arrival(event) ||
		    (event->kind == EVENT_CALL && function_is_scheduler(event->function)))
			return NULL;
		last = event->function;
		returned |= event->kind == EVENT_RETURN && function_is_scheduler(last);
	}
	return NULL;
}

void scheduler_park(struct traced_thread *thread)
{
	struct stack *stack = &thread->stack;

	if (thread->left_at != LEFT_AT_BRANCH || !stack->depth ||
	    !(stack_top(stack)->flags & CALL_KERNEL))
		return;
	for (uint32_t depth = stack->depth; depth > stack_top(stack)->exception; depth--)
		if (function_is_scheduler(stack->frames[depth - 1].function)) {
			stack_pop_to(stack, depth, CALL_NO_EXIT);
			thread->left_at = LEFT_AT_UNKNOWN;
			return;
		}
}
