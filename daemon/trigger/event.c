#include "daemon/trigger/event.h"

int event_thread(const struct event *event)
{
	return event->find_thread ? event->find_thread(event) : event->tid;
}

char *describe_by_text(const struct event *event)
{
	return g_strdup(event->detail);
}

struct kept_event *event_keep(const struct event *event)
{
	struct kept_event *kept = g_new0(struct kept_event, 1);

	kept->reason = event->describe(event);
	kept->event = (struct event){ event->pid,   event_thread(event), event->cpu,
				      event->at_ns, describe_by_text,	 .detail = kept->reason };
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
	process_stacks_free(kept->event.stacks);
	g_free(kept->reason);
	g_free(kept);
}
