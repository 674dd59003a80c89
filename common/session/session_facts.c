#include "common/session/session_facts.h"

#include <string.h>

#include "common/session/aside.h"
#include "common/session/thread_rank.h"
#include "common/session/traced_stack.h"
#include "common/store/raw.h"

static const char *unit_of(struct session *session, int pid)
{
	const struct session_thread *triggering = triggering_thread(session);
	const GArray *threads = session_threads(session);

	for (unsigned i = 0; !triggering && i < threads->len; i++)
		if (g_array_index(threads, struct session_thread, i).pid == pid)
			return g_array_index(threads, struct session_thread, i).unit;
	return triggering ? triggering->unit : NULL;
}

/* The program's innermost call at the trigger, or 0 if the trace does not have that. */
static uint32_t traced_function(struct session *session, const struct session_thread *thread)
{
	const int64_t ns = session->trigger.event_ns;
	g_autoptr(GArray) frames = NULL;
	struct moment moment;

	if (!(thread->sources & SOURCE_BIT(SOURCE_TRACE)) || thread->from_ns == NO_TIME ||
	    ns < thread->from_ns || ns > thread->until_ns)
		return 0;
	moment = moment_at(session, thread, ns);
	trigger_call_start(session, thread, &moment);
	frames = backtrace_at(session, thread, moment, true);
	for (unsigned i = 0; i < frames->len; i++) {
		const struct backtrace_frame *frame =
			&g_array_index(frames, struct backtrace_frame, i);

		if (!frame->id || !(frame->call.flags & CALL_KERNEL))
			return frame->id ? frame->call.function_id : 0;
	}
	return 0;
}

static uint32_t top_function(struct session *session, const struct session_thread *thread,
			     const struct recorded_stack *stack)
{
	const unsigned ours = trigger_call_frames(session, thread, stack);

	if (stack && stack->frames->len > ours &&
	    recorded_stack_is_of_trigger(session, thread, stack))
		return recorded_frame_at(stack, ours)->function_id;
	return traced_function(session, thread);
}

/* A session knows its signal only from the reason that a rule on signals gives, which follows any
 * that `trigger --when` was given.
 */
char *trigger_signal_name(const struct session_trigger *trigger)
{
	g_autoptr(GRegex) form = g_regex_new("(?:^|: (?=.*pid \\d))(SIG[A-Z0-9]+) (?:in|sent to) ",
					     G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;

	if (!trigger->reason || g_strcmp0(trigger->rule, MANUAL_RULE) == 0 ||
	    !g_regex_match(form, trigger->reason, 0, &match))
		return NULL;
	return g_match_info_fetch(match, 1);
}

void session_read_facts(struct session *session, struct facts *facts)
{
	const struct session_thread *thread = triggering_thread(session);
	const int pid = thread && thread->pid > 0 ? thread->pid : session->trigger.pid;
	AUTO(recorded_stack) struct recorded_stack *stack = recorded_stack_read(session, thread);
	const uint32_t top = thread ? top_function(session, thread, stack) : 0;

	if (!session_has_subject(session) || pid <= 0)
		return;
	facts->values[FACT_PID] = g_strdup_printf("%d", pid);
	facts->values[FACT_PROCESS] =
		g_strdup(session->trigger.process
				 ?: thread && thread->tid == pid ? thread->comm
								 : NULL);
	facts->values[FACT_UNIT] = g_strdup(unit_of(session, pid));
	facts->values[FACT_SIGNAL] = trigger_signal_name(&session->trigger);
	if (top)
		facts->values[FACT_FRAME] = g_strdup(session_function(session, top)->name);
}
