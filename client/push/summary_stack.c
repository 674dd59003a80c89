/* The signal, the thread and its stack. Crashes are grouped by this stack, so `stack_source` says
 * whenever it is not that of the triggering thread at the event.
 */
#include <string.h>

#include "client/push/summary.h"
#include "client/support/backtrace.h"
#include "client/support/view.h"
#include "common/session/recorded_stack.h"
#include "common/session/samples.h"
#include "common/session/session_facts.h"
#include "common/session/thread_rank.h"

#define MAX_FRAMES 128

static const struct session_thread *busiest_thread(struct session *session)
{
	const GArray *threads = session_threads(session);
	g_autoptr(GPtrArray) ranked = g_ptr_array_new();

	for (unsigned i = 0; i < threads->len; i++)
		g_ptr_array_add(ranked, &g_array_index(threads, struct session_thread, i));
	threads_rank(session, ranked);
	return ranked->len ? ranked->pdata[0] : NULL;
}

/* Returns false once the stack is full. */
static bool add_frame(json_object *stack, const char *name)
{
	bool fits = json_object_array_length(stack) < MAX_FRAMES;

	json_object_array_add(stack, summary_text(fits ? name : "[deeper]"));
	return fits;
}

/* These two return whether the stack is that of the trigger's moment. */
static bool add_traced(json_object *stack, struct session *session,
		       const struct session_thread *thread)
{
	int64_t ns = default_time(session, thread);
	g_autoptr(GArray) frames =
		backtrace_at(session, thread, moment_at(session, thread, ns), true);

	for (unsigned i = 0; i < frames->len; i++) {
		const struct backtrace_frame *frame =
			&g_array_index(frames, struct backtrace_frame, i);
		g_autofree char *gap =
			frame->id ? NULL : g_strdup_printf("[gap: %s]", frame->gap.reason);

		if (!add_frame(stack,
			       gap ?: session_function(session, frame->call.function_id)->name))
			break;
	}
	return ns != TIME_MAX;
}

static bool add_sampled(json_object *stack, struct session *session,
			const struct session_thread *thread)
{
	struct sample sample;

	if (!sample_find(session, thread, NULL, TIME_MAX, &sample))
		return false;
	for (uint32_t id = sample.frame; id; id = sample_frame(session, id)->parent)
		if (!add_frame(stack,
			       session_function(session, sample_frame(session, id)->function_id)
				       ->name))
			break;
	return sample.at_signal;
}

/* Inlined functions are left out, as trace and samples have none, so that all hosts' stacks are
 * alike. */
static void add_taken(json_object *stack, struct session *session,
		      const struct recorded_stack *taken)
{
	g_autofree char *cut = taken->cut ? g_strdup_printf("[%s]", taken->cut) : NULL;

	for (unsigned depth = 0; depth < taken->frames->len; depth++) {
		const struct recorded_frame *frame = recorded_frame_at(taken, depth);

		if (!frame->inlined &&
		    !add_frame(stack, session_function(session, frame->function_id)->name))
			return;
	}
	if (cut)
		add_frame(stack, cut);
}

static bool is_traced_at_event(struct session *session, const struct session_thread *thread)
{
	const int64_t ns = default_time(session, thread);

	return thread->sources & SOURCE_BIT(SOURCE_TRACE) && ns != TIME_MAX &&
	       moment_at(session, thread, ns).running;
}

/* Trace comes first, since a program can overwrite its stack. Returns as add_traced() does. */
static bool add_best(json_object *stack, struct session *session,
		     const struct session_thread *thread)
{
	AUTO(recorded_stack) struct recorded_stack *taken = recorded_stack_read(session, thread);
	const bool has_taken = taken && taken->frames->len;
	const bool is_taken_at_event =
		has_taken && (taken->since_ns <= 0 || g_strcmp0(taken->state, "signal") == 0);
	const bool is_traced = thread->sources & SOURCE_BIT(SOURCE_TRACE);

	if (has_taken && !is_traced_at_event(session, thread) &&
	    (is_taken_at_event || session->trigger.began_ns != NO_TIME ||
	     !(is_traced || thread->samples))) {
		add_taken(stack, session, taken);
		return is_taken_at_event;
	}
	return is_traced ? add_traced(stack, session, thread) : add_sampled(stack, session, thread);
}

void summary_add_stack(json_object *row, struct session *session)
{
	g_autofree char *signal_name = trigger_signal_name(&session->trigger);
	const struct session_thread *triggering = triggering_thread(session);
	const struct session_thread *thread =
		triggering || signal_name ? triggering : busiest_thread(session);
	json_object *stack = json_set_array(row, "stack");
	bool at_event = thread && add_best(stack, session, thread);
	const char *source = !triggering ? "other-thread" : at_event ? "trigger" : "other-time";

	json_set_text(row, "stack_source", json_object_array_length(stack) ? source : "unknown");
	json_set(row, "signal", summary_text(signal_name));
	json_set(row, "comm", summary_text(thread ? thread->comm : NULL));
	json_set(row, "unit", summary_text(thread ? thread->unit : NULL));
}
