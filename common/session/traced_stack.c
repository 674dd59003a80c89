#include "common/session/traced_stack.h"

#include <string.h>

/* How many calls after an exception the kernel's dispatch is looked for. */
#define DISPATCH_CALLS 96
/* Those of interrupts that come first are not counted, up to this many. */
#define INTERRUPT_CALLS 20000

bool call_enters_kernel(const struct call *call, const struct call *parent)
{
	return call->flags & CALL_KERNEL &&
	       (call->flags & CALL_EXCEPTION || (parent && !(parent->flags & CALL_KERNEL)));
}

int64_t call_folded_into(struct session *session, int64_t id)
{
	struct call call, parent;
	int64_t entry = id;

	for (bool found = call_get(session, id, &call); found && call.flags & CALL_KERNEL;
	     call = parent) {
		int64_t parent_id = call_parent(id, &call);

		parent = call;
		found = call_get(session, parent_id, &parent);
		if (call_enters_kernel(&call, found ? &parent : NULL))
			entry = id;
		id = parent_id;
	}
	return entry;
}

const char *syscall_of_function(const char *function)
{
	static const char *const prefixes[] = { "__arm64_sys_", "__arm64_compat_sys_", "__x64_sys_",
						"__se_sys_", "__do_sys_" };

	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(function, prefixes[i]))
			return function + strlen(prefixes[i]);
	return NULL;
}

const char *exception_detail(struct session *session, int64_t id, const struct call *call)
{
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const char *detail = NULL;
	int64_t interrupt = 0;
	unsigned counted = 0;

	if (!(call->flags & CALL_EXCEPTION))
		return NULL;
	detail = session_function(session, call->function_id)->syscall;
	if (detail || !call->instructions)
		return detail;
	cursor = call_cursor_open(session, call_query_ids(id + 1, id + INTERRUPT_CALLS));
	while (!detail && counted < DISPATCH_CALLS && (call = call_cursor_next(&cursor)) &&
	       call_parent(cursor.id, call) >= id) {
		if (interrupt && call_parent(cursor.id, call) >= interrupt)
			continue;
		interrupt = call->flags & CALL_EXCEPTION ? cursor.id : 0;
		counted++;
		detail = syscall_of_function(session_function(session, call->function_id)->name);
	}
	return detail;
}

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

/* A thread that a probe has stopped is where the probe is. Returns the call to go on from. */
static int64_t pass_probe(GArray *frames, struct session *session, int64_t id)
{
	struct call call;

	if (frames->len && gap_is_probe(&g_array_index(frames, struct backtrace_frame, 0).gap))
		g_array_set_size(frames, 0);
	while (call_get(session, id, &call) && call.flags & CALL_PROBE)
		id = call_parent(id, &call);
	return id;
}

GArray *backtrace_at(struct session *session, const struct session_thread *thread,
		     struct moment moment, bool fold_kernel)
{
	GArray *frames = g_array_new(false, false, sizeof(struct backtrace_frame));
	struct backtrace_frame frame = { .id = moment.running };

	if (fold_kernel)
		frame.id = call_folded_into(session, frame.id);
	add_gap(frames, session, thread, moment);
	if (fold_kernel)
		frame.id = pass_probe(frames, session, frame.id);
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
