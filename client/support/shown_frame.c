#include "client/support/shown_frame.h"

#include <string.h>

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"
#include "common/session/samples.h"

#define MAX_JSON_FRAMES 1000
#define OUTERMOST_FRAMES 6

static const struct shown_frame *frame_at(const struct shown_stack *shown, unsigned index)
{
	return &g_array_index(shown->frames, struct shown_frame, index);
}

static bool is_gap(const struct shown_frame *frame)
{
	return frame->is_traced && !frame->traced.id;
}

static char *describe_shown(struct session *session, const struct shown_frame *frame)
{
	const struct recorded_frame *place = frame->place;
	g_autofree char *name =
		frame->is_traced
			? backtrace_frame_describe(session, &frame->traced,
						   place ? CALL_TAIL | CALL_SIGNAL | CALL_NO_CODE
							 : ~(uint32_t)CALL_NO_EXIT)
			: g_strconcat(session_function(session, frame->function_id)->label,
				      place && place->inlined ? "  (inlined)" : "", NULL);

	return place && place->file
		       ? g_strdup_printf("%s  at %s:%d", name, place->file, place->line)
		       : g_steal_pointer(&name);
}

static int64_t entry_time(const struct shown_frame *frame)
{
	if (is_gap(frame))
		return frame->traced.gap.from_ns;
	return frame->is_traced && !(frame->traced.call.flags & CALL_NO_ENTRY)
		       ? frame->traced.call.start_ns
		       : NO_TIME;
}

static enum style frame_style(const struct shown_frame *frame)
{
	if (frame->is_traced)
		return is_gap(frame) ? STYLE_ALERT : call_style(frame->traced.call.flags);
	return frame->kernel ? STYLE_KERNEL : STYLE_PLAIN;
}

static bool has_entry_times(const struct shown_stack *shown)
{
	return shown->session->has_times &&
	       (shown->source == SOURCE_TRACE ||
		(shown->source == SOURCE_STACKS && shown->recorded->call_id));
}

void shown_stack_print(const struct shown_stack *shown, unsigned max_frames)
{
	const bool timed = has_entry_times(shown);
	struct table *table = table_with_columns(timed ? ">#|>ENTERED|FUNCTION" : ">#|FUNCTION");
	const unsigned count = shown->frames->len, left_out = count - MIN(count, max_frames);
	const unsigned first_left_out = max_frames - MIN(max_frames, OUTERMOST_FRAMES);
	unsigned number = 0;

	for (unsigned i = 0; i < count; number += !is_gap(frame_at(shown, i)), i++) {
		const struct shown_frame *frame = frame_at(shown, i);
		const bool is_left_out = i >= first_left_out && i - first_left_out < left_out;
		g_autofree char *name = NULL;

		if (is_left_out && i > first_left_out)
			continue;
		name = is_left_out ? g_strdup_printf("... and %s more frames",
						     format_count(left_out).text)
				   : describe_shown(shown->session, frame);
		table_row(table, is_left_out ? STYLE_DIM : frame_style(frame));
		table_id(table, is_left_out || is_gap(frame) ? -1 : (int64_t)number);
		if (timed)
			table_text(table,
				   format_time(is_left_out ? NO_TIME : entry_time(frame)).text);
		table_text(table, name);
	}
	table_free(table);
	if (shown->source == SOURCE_STACKS && shown->recorded->cut)
		say(STYLE_ALERT, "%s (%s).\n",
		    strcmp(shown->recorded->cut, CUT_UNCHECKED) == 0
			    ? "A caller may be left out"
			    : "Its outer frames are not known",
		    shown->recorded->cut);
	if (!number && shown->source == SOURCE_TRACE)
		say(STYLE_DIM, "No call is known to have been running then.\n");
}

void shown_frame_to_json(json_object *object, const struct shown_stack *shown, unsigned index)
{
	const struct shown_frame *frame = frame_at(shown, index);
	const struct recorded_frame *place = frame->place;

	if (frame->is_traced) {
		backtrace_frame_to_json(object, shown->session, &frame->traced);
	} else {
		json_set_text(object, "type", place && place->inlined ? "inlined" : "sample");
		json_set_bool(object, "sampled", true);
		function_to_json(object, shown->session, frame->function_id, NULL);
		json_set_int(object, "depth", shown->frames->len - 1 - index);
		json_set_bool(object, "kernel", frame->kernel);
		json_set_time(object, "at_ns", shown->at_ns);
		json_set_id(object, "cpu", shown->cpu);
		json_set_bool(object, "at_signal", shown->at_signal);
	}
	json_set_text(object, "source", source_kind_name(shown->source));
	if (!place)
		return;
	json_set_address(object, "address", place->address);
	json_set_text(object, "file", place->file);
	json_set_id(object, "line", place->file ? place->line : -1);
}

void shown_stack_to_json(json_object *array, const struct shown_stack *shown)
{
	for (unsigned i = 0; i < MIN(shown->frames->len, MAX_JSON_FRAMES); i++)
		shown_frame_to_json(json_append_object(array), shown, i);
}
