#include "daemon/trigger/event.h"

char *describe_by_text(const struct event *event)
{
	return g_strdup(event->detail);
}

struct kept_event *event_keep(const struct event *event)
{
	struct kept_event *kept = g_new0(struct kept_event, 1);

	kept->reason = event->describe(event);
	kept->event = *event;
	kept->event.describe = describe_by_text;
	kept->event.detail = kept->reason;
	kept->event.stack = event->stack ? stack_copy_ref(event->stack) : NULL;
	kept->event.stacks = process_stacks_ref(event->stacks);
	if (event->program) {
		kept->program = *event->program;
		kept->event.program = &kept->program;
	}
	if (!event->crash)
		return kept;
	kept->crash = *event->crash;
	kept->event.crash = &kept->crash;
	return kept;
}

void kept_event_free(struct kept_event *kept)
{
	if (!kept)
		return;
	stack_copy_free(kept->event.stack);
	process_stacks_free(kept->event.stacks);
	g_free(kept->reason);
	g_free(kept);
}
