#include "client/support/backtrace.h"

#include "client/support/describe.h"
#include "common/base/units.h"

#define MAX_JSON_FRAMES 1000

char *backtrace_when(const struct session *session, const struct session_thread *thread, int64_t ns)
{
	if (ns == TIME_MAX)
		return g_strdup("at the end of its trace");
	if (ns > thread->until_ns)
		return g_strdup_printf("where its trace ends, at %s",
				       format_time(thread->until_ns).text);
	if (ns == session->trigger.event_ns)
		return g_strdup("at the trigger");
	return g_strdup_printf("at %s", format_time(ns).text);
}

char *backtrace_frame_describe(struct session *session, const struct backtrace_frame *frame,
			       uint32_t flags)
{
	if (!frame->id)
		return gap_describe(&frame->gap);
	return call_describe(session, frame->call.function_id,
			     exception_detail(session, frame->id, &frame->call),
			     frame->call.flags & flags);
}

void backtrace_frame_to_json(json_object *object, struct session *session,
			     const struct backtrace_frame *frame)
{
	if (frame->id)
		call_to_json(object, session, frame->id, &frame->call);
	else
		gap_to_json(object, &frame->gap);
}

void backtrace_to_json(json_object *array, struct session *session, const GArray *frames)
{
	for (unsigned i = 0; i < MIN(frames->len, MAX_JSON_FRAMES); i++)
		backtrace_frame_to_json(json_append_object(array), session,
					&g_array_index(frames, struct backtrace_frame, i));
}

char *backtrace_describe(struct session *session, const GArray *frames, unsigned max_frames)
{
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < MIN(frames->len, max_frames); i++) {
		const struct backtrace_frame *frame =
			&g_array_index(frames, struct backtrace_frame, i);
		g_autofree char *name = frame->id ? backtrace_frame_describe(session, frame, 0)
						  : g_strconcat("gap: ", frame->gap.reason, NULL);

		g_string_append_printf(text, "%s%s", i ? " < " : "", name);
	}
	g_string_append(text, frames->len > max_frames ? " < ..." : frames->len ? "" : "unknown");
	return g_string_free(text, false);
}
