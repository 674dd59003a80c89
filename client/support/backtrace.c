#include "client/support/backtrace.h"

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"

#define MAX_JSON_FRAMES 1000

/* The gap that the thread was in, or else that which a call into missing code begins with. */
static void add_gap(GArray *frames, struct session *session, const struct session_thread *thread,
		    struct moment moment)
{
	AUTO_GAPS struct gap_reader gaps =
		gap_reader_open(session, thread, moment.instruction, moment.instruction);
	struct backtrace_frame frame = { 0 };

	for (; gaps.has_gap; gap_reader_next(&gaps))
		if (gaps.gap.next_call_id == moment.next_call_id && gaps.gap.from_ns <= moment.ns &&
		    (gaps.gap.until_ns == NO_TIME ||
		     gaps.gap.until_ns >= MIN(moment.ns, thread->until_ns)))
			frame.gap = gaps.gap;
	if (frame.gap.reason)
		g_array_append_val(frames, frame);
}

static void add_missing_code(GArray *frames, struct session *session,
			     const struct session_thread *thread,
			     const struct backtrace_frame *caller)
{
	const struct call *call = &caller->call;
	AUTO_GAPS struct gap_reader gaps =
		gap_reader_open(session, thread, call->start_instruction, call->start_instruction);

	while (gaps.has_gap && gaps.gap.next_call_id <= caller->id)
		gap_reader_next(&gaps);
	if (gaps.has_gap && gaps.gap.next_call_id == caller->id + 1 &&
	    !(frames->len && !g_array_index(frames, struct backtrace_frame, frames->len - 1).id))
		g_array_append_vals(frames, &(struct backtrace_frame){ .gap = gaps.gap }, 1);
}

GArray *backtrace_at(struct session *session, const struct session_thread *thread,
		     struct moment moment, bool fold_kernel)
{
	GArray *frames = g_array_new(false, false, sizeof(struct backtrace_frame));
	struct backtrace_frame frame = { .id = moment.running };

	if (fold_kernel)
		frame.id = call_folded_into(session, frame.id);
	add_gap(frames, session, thread, moment);
	for (; call_get(session, frame.id, &frame.call);
	     frame.id = call_parent(frame.id, &frame.call)) {
		if (frame.call.flags & CALL_NO_CODE)
			add_missing_code(frames, session, thread, &frame);
		g_array_append_val(frames, frame);
	}
	return frames;
}

GArray *backtrace_of_call(struct session *session, const struct session_thread *thread, int64_t id)
{
	return backtrace_at(session, thread, (struct moment){ .ns = TIME_MIN, .running = id },
			    true);
}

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

static char *describe_frame(struct session *session, const struct backtrace_frame *frame,
			    uint32_t flags)
{
	if (!frame->id)
		return gap_describe(&frame->gap);
	return call_describe(session, frame->call.function_id,
			     exception_detail(session, frame->id, &frame->call),
			     frame->call.flags & flags);
}

void backtrace_print(struct session *session, const GArray *frames, unsigned max_frames)
{
	struct table *table =
		table_with_columns(session->has_times ? ">#|>ENTERED|FUNCTION" : ">#|FUNCTION");
	unsigned number = 0;

	for (unsigned i = 0; i < MIN(frames->len, max_frames); i++) {
		const struct backtrace_frame *frame =
			&g_array_index(frames, struct backtrace_frame, i);
		g_autofree char *name = describe_frame(session, frame, ~(uint32_t)CALL_NO_EXIT);
		int64_t start_ns = frame->id ? frame->call.start_ns : frame->gap.from_ns;

		table_row(table, frame->id ? call_style(frame->call.flags) : STYLE_ALERT);
		table_id(table, frame->id ? (int64_t)number++ : -1);
		if (session->has_times)
			table_text(table, format_time(frame->call.flags & CALL_NO_ENTRY ? NO_TIME
											: start_ns)
						  .text);
		table_text(table, name);
	}
	table_free(table);
	if (frames->len > max_frames)
		say(STYLE_DIM, "... and %s more frames\n",
		    format_count(frames->len - max_frames).text);
	else if (!number)
		say(STYLE_DIM, "No call is known to have been running then.\n");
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
		g_autofree char *name = frame->id ? describe_frame(session, frame, 0)
						  : g_strconcat("gap: ", frame->gap.reason, NULL);

		g_string_append_printf(text, "%s%s", i ? " < " : "", name);
	}
	g_string_append(text, frames->len > max_frames ? " < ..." : frames->len ? "" : "unknown");
	return g_string_free(text, false);
}
