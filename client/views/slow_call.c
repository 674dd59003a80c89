#include "client/views/slow_call.h"

#include <string.h>

#include "client/support/describe.h"
#include "client/support/path.h"
#include "client/views/account_text.h"
#include "client/views/lock_owner.h"
#include "client/views/stall.h"
#include "common/base/units.h"
#include "common/perf/stack_format.h"
#include "common/session/thread_rank.h"

#define MAX_SLACK_NS NS_PER_MS
#define MAX_NAMES 8

/* The innermost that was running at the deadline, and had been since the rule's entry or longer. */
static void find_in_trace(struct fired_call *fired)
{
	/* The probes report an entry a moment after the trace has it, and by another reading of the
	 * clock. The slack must not reach the calls before and after a short one.
	 */
	const int64_t slack_ns = MIN(MAX_SLACK_NS, -(fired->from_ns / 2));
	struct call_query query = call_query_thread(fired->thread);
	AUTO_CURSOR struct call_cursor cursor = { 0 };
	const struct call *call;

	query.functions = fired->functions;
	query.backward = true;
	cursor = call_cursor_open(fired->session, query);
	while ((call = call_cursor_next(&cursor))) {
		const bool began_in_time = call_was_entered(call)
						   ? call->start_ns <= fired->from_ns + slack_ns
						   : call->start_ns <= fired->until_ns;

		if (call->start_ns == NO_TIME || !began_in_time || call_end(call) < -slack_ns)
			continue;
		fired->call_id = cursor.id;
		fired->entry_is_traced = call_was_entered(call);
		fired->has_ended = !(call->flags & (CALL_NO_EXIT | CALL_SUSPENDED));
		fired->until_ns =
			fired->has_ended ? call_end(call) : MAX(fired->until_ns, call_end(call));
		return;
	}
}

struct fired_call *fired_call_find(struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;
	AUTO(recorded_stack) struct recorded_stack *stack = NULL;
	struct fired_call *call;

	if (trigger->began_ns == NO_TIME || trigger->began_ns >= 0 || !trigger->function)
		return NULL;
	call = g_new(struct fired_call, 1);
	*call = (struct fired_call){ session, triggering_thread(session),
				     session_match_functions(session, trigger->function),
				     .from_ns = trigger->began_ns };
	if (!call->thread)
		return call;
	stack = recorded_stack_read(session, call->thread);
	if (recorded_stack_holds(stack, call->functions))
		call->until_ns = MAX(stack->at_ns, 0);
	if (call->functions->len && call->thread->calls)
		find_in_trace(call);
	/* No other source tells one goroutine from another. */
	if (call->thread->tid >= FIRST_GOROUTINE_TID)
		return call;
	call->account =
		account_new(session, call->thread, call->from_ns, call->until_ns, call->functions);
	return call;
}

void fired_call_free(struct fired_call *call)
{
	if (!call)
		return;
	account_free(call->account);
	g_array_unref(call->functions);
	g_free(call);
}

bool fired_call_is_of(const struct fired_call *call, const char *name)
{
	g_autoptr(GArray) named = session_match_functions(call->session, name);

	for (unsigned i = 0; i < named->len; i++)
		if (functions_hold(call->functions, g_array_index(named, uint32_t, i)))
			return true;
	return strcmp(name, call->session->trigger.function) == 0;
}

static char *describe_goroutine(const struct fired_call *call, const struct recorded_stack *stack)
{
	g_autoptr(GPtrArray) path = NULL;
	g_autofree char *where = NULL;

	if (!recorded_stack_holds(stack, call->functions))
		return g_strdup("where its goroutine was is not known");
	path = path_of_recorded(call->session, stack, call->functions);
	where = path_describe(path, MAX_NAMES, MAX_NAMES / 2);
	return g_strdup_printf("its goroutine was then %s in %s",
			       recorded_stack_is_asleep(stack) ? "waiting" : "running", where);
}

char *fired_call_summary(const struct fired_call *call)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(call->session, call->thread);
	g_autofree char *parts = call->account ? account_describe(call->account)
				 : call->session->trigger.tid >= FIRST_GOROUTINE_TID
					 ? describe_goroutine(call, stack)
					 : NULL;
	g_autofree char *owner = stack && stack->since_ns <= call->until_ns
					 ? lock_owner_summary(call->session, call->thread)
					 : NULL;
	g_autofree char *stall =
		stall_summary(call->session, call->thread, call->from_ns, call->until_ns);

	return g_strdup_printf("The call of %s took %s%s%s%s.%s%s%s%s",
			       call->session->trigger.function, call->has_ended ? "" : "at least ",
			       format_duration(time_between(call->from_ns, call->until_ns)).text,
			       parts ? ": " : "", parts ?: ", and no source saw its thread",
			       owner ? " " : "", owner ?: "", stall ? " " : "", stall ?: "");
}

void fired_call_print_parts(const struct fired_call *call)
{
	if (!call->account)
		return;
	say(STYLE_BOLD, "\nThe whole call, from %s\n", format_time(call->from_ns).text);
	account_print(call->account);
}

void fired_call_to_json(json_object *object, const struct fired_call *call)
{
	g_autofree char *summary = fired_call_summary(call);
	json_object *parts;

	json_set_text(object, "summary", summary);
	json_set_text(object, "function", call->session->trigger.function);
	json_set_id(object, "tid", call->session->trigger.tid);
	json_set_time(object, "start_ns", call->from_ns);
	json_set_time(object, "duration_ns", time_between(call->from_ns, call->until_ns));
	json_set_bool(object, "ended", call->has_ended);
	parts = json_set_array(object, "parts");
	if (call->account)
		account_to_json(parts, call->account);
}
